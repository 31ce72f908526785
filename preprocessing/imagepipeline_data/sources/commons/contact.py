"""Writes the operator's contact so that Wikimedia's gateway recognises it.

The gateway allows each contact that it finds in a User-Agent 200 requests a minute, and anybody else 10. It
knows an e-mail address, a URL up to its first unusual character, and `[[User:NAME]]`, all in ASCII.
"""

import re
from urllib.parse import quote, unquote, urlsplit

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.commons.settings import CommonsSettings

_WIKIMEDIA = r"(?:[\w-]+\.)*(?:wiki(?:[mp]edia|data|source|books|quote|news|versity|voyage)|wiktionary)\.org"
_USER = re.compile(
    rf"(?:\[\[|https?://{_WIKIMEDIA}/\S*?[/=]|(?<![^\s(;,]))User(?::|%3A)"
    r"(?P<name>(?:[^;,|/#?&()\[\]]|\([^()]*\))+)(?:\|[^\]]*)?(?:\]\])?"
)
_URL_PATH = re.compile(r"(https?://[^\s/]+)(/[^\s?#;,()]*)")
_PLAIN_NAME = r"[\w .()-]+"
_RECOGNISED = re.compile(
    rf"[\w.+-]+@(?=[\w-]*[A-Za-z])[\w-]+\.[A-Za-z]{{2}}|https?://[\w./%-]|\[\[User:{_PLAIN_NAME}\]\]",
    re.ASCII,
)
_PLACEHOLDER = re.compile(r"(@|//(www\.)?)example\.(com|net|org)(?![\w.-])", re.IGNORECASE)
_LONGEST = 400
"""The gateway does not search a User-Agent of over 512 characters."""


def introduced(settings: CommonsSettings) -> CommonsSettings:
    """Returns the settings with the contact as it is to be sent.

    This is no validator of the settings, since stored jobs must still open, and other wikis take any contact.
    """
    contact = _URL_PATH.sub(_whole_url, _USER.sub(_user_page, settings.contact))
    if re.fullmatch(_WIKIMEDIA, urlsplit(settings.api).hostname or ""):
        if _PLACEHOLDER.search(contact):
            problem = "is the manual's example, so you would share one rate limit with all who kept it"
        elif len(quote(contact)) > _LONGEST or not _RECOGNISED.search(contact):
            problem = "is not recognised by Wikimedia, which would allow 10 requests a minute and not 200"
        else:
            problem = None
        if problem:
            raise UserError(
                f'source.commons.contact: "{settings.contact}" {problem}. '
                "Give your account as User:NAME, a URL of yours, or another e-mail address."
            )
    return settings.model_copy(update={"contact": contact})


def _user_page(found: re.Match[str]) -> str:
    name = unquote(found["name"]).replace("_", " ").strip()
    if re.fullmatch(_PLAIN_NAME, name, re.ASCII):
        return f"[[User:{name}]]"
    return "https://commons.wikimedia.org/wiki/" + quote(f"User:{name}".replace(" ", "_"), safe="")


def _whole_url(found: re.Match[str]) -> str:
    """Escapes the path. Cut at a colon or a tilde, it would count as the same contact as many others."""
    return found[1] + quote(found[2], safe="/%").replace("~", "%7E")
