"""Takes logins, signatures and tokens out of URLs, and keeps what says which picture is meant."""

import hashlib
import re
from typing import NamedTuple
from urllib.parse import quote, unquote

# The second form is a password with a `/`, `?` or `#` that nobody has escaped. No port looks like that.
_LOGIN = re.compile(r"^(?:[^/?#]*@|[^/?#:@\[]*:(?!\d*(?:[/?#]|$))[^@]*@)")
_AND = re.compile(r"(&amp;|\\u0026|&)")  # As HTML and its scripts write it, too.
_REPEAT = re.compile(r" \(\d+\)$")  # Ends the key of a picture that is listed twice.
_IN_TEXT = re.compile(r'://(?:(?![,;|]\w+://|&#\d|&quot;|\\")[^\s"<>])+')
_PUNCTUATION = re.compile(r"[,;|')].*|[.:]$")
_PICTURE = re.compile(r"\.(?:jpe?g|png|gif|webp|tiff?|bmp|hei[cf]|avif|jxl|svg|p[pg]m)\b", re.IGNORECASE)
_API_VERSION = re.compile(r"/v\d+\b")
_MOST_NESTED = 8

# Names of parameters, in lower case and without `-`, `_` and `.`.
_SIGNATURE = re.compile(
    r"x(?:amz|goog|oss)(?:signature|credential|securitytoken)|(?:aws|oss)accesskeyid|googleaccessid"
    r"|keypairid|qsignature|tempurlsig"
)
"""Of the schemes of AWS, Google, Alibaba, CloudFront, Tencent and Swift, which sign a whole URL."""
_TOKEN = re.compile(
    r".*(?:token|signature|secret|password|passwd|credentials?|hmac|jwt|sessionid)"
    r"|.*(?:api|access|auth|secret|subscription)key(?:id)?"
    r"|sig|sign|auth|authorization|pass|pwd|rlkey|hdnts|hdnea|tempauth|verify"
)
_PASSWORD = re.compile(r".*pass(?:word|wd)?|pwd")
_NAMING = re.compile(r".*id|file.*|image|img|name|path|photo|src|title|url")
_SIGNED_TOGETHER = ({"ex", "is", "hm"}, {"md5", "expires"})
"""The signatures of Discord and of nginx, whose names mean nothing alone."""
_TERMS = re.compile(
    r"xamz.*|x(?:goog|oss)(?:algorithm|date|expires|signedheaders|signatureversion|additionalheaders)"
    r"|expires?|expiry|exp|policy|keyname|urlprefix|hashalgorithm|q(?:sign.*|ak|keytime|.*list)|tempurl.*"
)
"""These change with each signature, and mean nothing without one."""
_AZURE_TERMS = re.compile(r"s(?:v|s|rt?|p|pr|e|t|ip|i|dd|es|k(?:oid|tid|t|e|s|v|dutid)|[aud]+oid|cid)")


class _Parts(NamedTuple):
    public: str
    tokens: list[str]
    """What was taken out and belongs to no known scheme, so that it may also say which picture is meant."""
    names_a_picture: bool


def public_url(url: str, *, tokens_identify: bool = False) -> str:
    """Returns the URL without its credentials. Any other text comes back as it is.

    In `https://host/download?token=X` only the token can say which picture is meant, so a digest of it
    follows a `#`. `tokens_identify` asks for that whatever the rest looks like.
    """
    if "://" not in url or not ("@" in url or "?" in url):
        return url
    repeat = found[0] if (found := _REPEAT.search(url)) else ""
    public, tokens, names_a_picture = _parts(url.removesuffix(repeat))
    if tokens and (tokens_identify or not names_a_picture):
        public += "#" + hashlib.sha256("&".join(tokens).encode(errors="replace")).hexdigest()[:16]
    return public + repeat


def without_credentials(text: str) -> str:
    """Returns a message, page or file with each URL in it made public."""

    def cleaned(found: re.Match[str]) -> str:
        url = found[0]
        rest = _PUNCTUATION.search(url, max(url.rfind("="), url.rfind("@"), 0))
        end = rest.start() if rest else len(url)
        return public_url(url[:end]) + url[end:]

    return _IN_TEXT.sub(cleaned, text)


def _parts(url: str) -> _Parts:
    scheme, _, rest = url.partition("://")
    rest, hash_sign, fragment = _LOGIN.sub("", rest).partition("#")
    place, mark, query = rest.partition("?")
    pieces = _AND.split(query)
    fields = [_with_public_value(field) for field in pieces[::2]]
    names = list(map(_name_of, fields))
    tokens = [field for field, name in zip(fields, names, strict=True) if _is_token(name, field)]
    is_azure = {"sv", "sig"} <= {*names} or {"sr", "sig"} <= {*names}
    together = {name for scheme in _SIGNED_TOGETHER if scheme <= {*names} for name in scheme}
    is_signed = bool(is_azure or together) or any(map(_SIGNATURE.fullmatch, names))
    if tokens or is_signed:
        fields = [
            field
            for field, name in zip(fields, names, strict=True)
            if not (_is_token(name, field) or _TERMS.fullmatch(name) or _SIGNATURE.fullmatch(name))
            and not (name in together or (is_azure and _AZURE_TERMS.fullmatch(name)))
        ]
        mark = "?" if fields else ""
    query = (pieces[1] if pieces[1:] else "").join(fields)
    path = _API_VERSION.sub("", "/" + place.partition("/")[2])
    # A number in the path may be a picture's or a size, and `key` is the commonest name for a picture's id.
    is_numbered = re.search(r"\d", path) and "key" not in names
    return _Parts(
        f"{scheme}://{place}{mark}{query}{hash_sign}{fragment}",
        [] if is_signed else [each for each in tokens if not _PASSWORD.fullmatch(_name_of(each))],
        bool(_PICTURE.search(f"{path}?{query}") or is_numbered)
        or any(_NAMING.fullmatch(_name_of(field)) for field in fields),
    )


def _name_of(field: str) -> str:
    return re.sub(r"[-_.]", "", unquote(field.partition("=")[0]).lower())


def _is_token(name: str, field: str) -> bool:
    """`key` is an API key at some sites, and a file's name or number at others."""
    value = unquote(field.partition("=")[2])
    if name == "key":
        return bool(re.fullmatch(r"(?!\d+$)[\w-]{6,}", value))
    return bool(value and _TOKEN.fullmatch(name))


def _with_public_value(field: str) -> str:
    """An image proxy takes another URL as a parameter."""
    name, _, value = field.partition("=")
    if not re.match(r"https?(?::|%3A)", value, re.IGNORECASE) or value.lower().count("http") > _MOST_NESTED:
        return field
    public = public_url(inner := unquote(value))
    return field if public == inner else f"{name}={quote(public, safe='')}"
