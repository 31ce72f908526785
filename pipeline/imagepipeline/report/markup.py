"""Text that was written for a terminal, as a page shows it."""

import re
import string
from collections import Counter
from collections.abc import Sequence

from markupsafe import Markup, escape

# What stands in double quotes is a user's name for something, and keeps its backticks.
_NAME_OR_CODE = re.compile(r'("[^"]*")|(?<![^\s(])`([^`]+)`(?![^\s.,:;)])')
_PIECE_OF_A_NAME = re.compile(r"[^_/]*[_/]|[^_/]+")
_LONGEST_NAME = 24


def with_code(message: object) -> Markup:
    """Escapes a message, and sets the commands that it has in backticks as code."""
    text, parts, end = str(message), [], 0
    for found in _NAME_OR_CODE.finditer(text):
        if found[2]:
            parts += [escape(text[end : found.start()]), Markup("<code>{}</code>").format(found[2])]
            end = found.end()
    return Markup().join([*parts, text[end:]])


def named(text: str) -> Markup:
    """Sets a user's name for something apart from the text around it, and lets it wrap between its words."""
    return Markup("<bdi>{}</bdi>").format(Markup("<wbr>").join(_PIECE_OF_A_NAME.findall(text)))


def without_middle(key: str) -> str:
    """Shortens a picture's key. Its start may be shared by a whole class, and its end by a whole camera."""
    return key if len(key) <= 50 else f"{key[:20]}…{key[-29:]}"


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Cuts names for an axis. Those that would then look the same get their position among the names."""
    short = {name: _cut(name, _LONGEST_NAME) for name in names}
    uses = Counter(short.values())
    return {
        name: short[name] if uses[short[name]] == 1 else f"{_cut(name, _LONGEST_NAME - 6)} #{number}"
        for number, name in enumerate(names, 1)
    }


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def table_cell(text: str) -> str:
    """Keeps a user's text from being read as Markdown or HTML in a table."""
    return re.sub(f"[{re.escape(string.punctuation)}]", r"\\\g<0>", " ".join(text.split()))
