"""Text that was written for a terminal, as a page shows it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from markupsafe import Markup, escape

# What stands in double quotes is a user's name for something, and keeps its backticks.
_NAME_OR_CODE = re.compile(r'("[^"]*")|(?<![^\s(])`([^`]+)`(?![^\s.,:;)])')
_LONGEST_NAME = 24
_WORD = re.compile(r"[^\W_]{1,10}[\W_]{0,2}|.", re.DOTALL)


def with_code(message: object) -> Markup:
    """Escapes a message, and sets the commands that it has in backticks as code."""
    text, parts, end = str(message), [], 0
    for found in _NAME_OR_CODE.finditer(text):
        if found[2]:
            parts += [escape(text[end : found.start()]), Markup("<code>{}</code>").format(found[2])]
            end = found.end()
    return Markup().join([*parts, text[end:]])


def without_middle(key: str) -> str:
    """Shortens a picture's key. Its start may be shared by a whole class, and its end by a whole camera."""
    return key if len(key) <= 50 else f"{key[:20]}…{key[-29:]}"


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Shortens names for an axis, so that no two look the same.

    A name keeps the words at which it parts from the others: "Great spotted woodpecker, female" beside
    "Great spotted woodpecker, male" is "Great spotted…female". Where that is not enough, it gets its
    position among the names.
    """
    words = {name: tuple(_WORD.findall(name)) for name in names}
    followers = defaultdict(set)
    for each in words.values():
        for at, word in enumerate([*each, ""]):
            followers[each[:at]].add(word)
    short = {
        name: _shortened(each, {at for at in range(len(each)) if len(followers[each[:at]]) > 1})
        for name, each in words.items()
    }
    uses = Counter(short.values())
    return {
        name: short[name] if uses[short[name]] == 1 else f"{_cut(short[name], _LONGEST_NAME - 5)} #{number}"
        for number, name in enumerate(names, 1)
    }


def _shortened(words: Sequence[str], telling: set[int]) -> str:
    """Keeps the words at the `telling` positions, and as many of the first ones as there is room for."""
    for first in reversed(range(len(words) + 1)):
        text = "".join(word if at < first or at in telling else "\0" for at, word in enumerate(words))
        text = re.sub(r"[ ,]*\0+", "…", text)
        if len(text) <= _LONGEST_NAME:
            break
    return _cut(text, _LONGEST_NAME)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
