"""From what people type or paste to the titles that MediaWiki knows.

The first letter keeps its case. Which letters have a capital is for the wiki to say, and its replies do.
"""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from urllib.parse import parse_qs, unquote, urlsplit

CATEGORY = "Category:"
FILE = "File:"

_URL = re.compile(r"https?://", re.IGNORECASE)
_LINK = re.compile(r"\[\[([^|\]]*)(?:\|[^\]]*)?\]\]")
_DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e\ufeff]")  # They come along when a title is copied.
_FORBIDDEN = re.compile(r"[#<>\[\]|{}\x00-\x1f]")
_CATEGORY_PREFIX = re.compile(r"^:? ?category ?: ?", re.IGNORECASE)
_FILE_PREFIX = re.compile(r"^:? ?(?:file|image) ?: ?", re.IGNORECASE)


def category_name(text: str) -> str:
    """A category's title without its prefix, from a name, a title, a wiki link or a page's URL."""
    title = _title(text)
    if _URL.match(text.strip()) and not _CATEGORY_PREFIX.match(title):
        raise ValueError(f'"{text}" is not the URL of a category. Those end in /wiki/Category:NAME.')
    return _checked(_CATEGORY_PREFIX.sub("", title), text, "category")


def file_reference(value: int | str) -> int | str:
    """A page id, or a file's title with its prefix."""
    text = str(value).strip()
    if re.fullmatch(r"M?[0-9]{1,15}", text):  # Structured data calls page 123 "M123".
        return int(text.removeprefix("M"))
    return FILE + _checked(_FILE_PREFIX.sub("", _title(text)), text, "file")


def names_a_page(text: str) -> bool:
    """Whether the text starts as a URL, a wiki link or a category's full title does."""
    return bool(_URL.match(text) or _LINK.match(text) or _CATEGORY_PREFIX.match(text))


def matches(title: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern with `*` and `?` covers the whole title, in either letter case."""
    return any(fnmatchcase(title.casefold(), _plain(pattern).casefold()) for pattern in patterns)


def without_category_prefix(pattern: str) -> str:
    return _CATEGORY_PREFIX.sub("", _plain(pattern))


def _title(text: str) -> str:
    text = text.strip()
    if link := _LINK.fullmatch(text):
        text = link[1]
    elif _URL.match(text):
        url = urlsplit(text)
        text = parse_qs(url.query).get("title", [url.path.partition("/wiki/")[2]])[0]
    return _plain(unquote(text))  # No title holds a percent sign before two hex digits.


def _plain(text: str) -> str:
    return " ".join(_DIRECTION_MARKS.sub("", unicodedata.normalize("NFC", text)).replace("_", " ").split())


def _checked(name: str, text: str, kind: str) -> str:
    if not name or _FORBIDDEN.search(name):
        raise ValueError(
            f'"{text}" cannot be a {kind}: a title is never empty, and holds none of # < > [ ] | {{ }}. '
            "Copy it from the page."
        )
    return name
