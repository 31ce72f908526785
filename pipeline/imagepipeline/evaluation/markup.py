"""Text that was written for a terminal, as a page shows it."""

import re
from collections import Counter
from collections.abc import Sequence
from os.path import commonprefix

from markupsafe import Markup, escape

# What stands in double quotes is a user's name for something, and keeps its backticks.
_NAME_OR_CODE = re.compile(r'("[^"]*")|(?<![^\s(])`([^`]+)`(?![^\s.,:;)])')
_LONGEST_NAME = 24
_KEPT_OF_THE_START = 7


def with_code(message: object) -> Markup:
    """Escapes a message, and sets the commands that it has in backticks as code."""
    text, parts, end = str(message), [], 0
    for found in _NAME_OR_CODE.finditer(text):
        if found[2]:
            parts += [escape(text[end : found.start()]), Markup("<code>{}</code>").format(found[2])]
            end = found.end()
    return Markup().join([*parts, text[end:]])


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Shortens names for an axis, so that no two look the same.

    "Great spotted woodpecker, male" and "Great spotted woodpecker, female" keep their ends. Where that is
    not enough, a name gets its position among the names.
    """
    ordered, short = sorted(set(names)), {}
    for at, name in enumerate(ordered):
        neighbours = [other for other in ordered[max(at - 1, 0) : at + 2] if other != name]
        shared = max((len(commonprefix([name, other])) for other in neighbours), default=0)  # noqa: RUF071
        short[name] = _shortened(name, shared)
    uses = Counter(short.values())
    return {
        name: short[name] if uses[short[name]] == 1 else f"{_cut(short[name], _LONGEST_NAME - 5)} #{number}"
        for number, name in enumerate(names, 1)
    }


def _shortened(name: str, shared: int) -> str:
    """Keeps in view the first character that no other name has in its place, which is at `shared`."""
    if len(name) <= _LONGEST_NAME or shared < _LONGEST_NAME - 4:
        return _cut(name, _LONGEST_NAME)
    room = _LONGEST_NAME - _KEPT_OF_THE_START - 1
    word = name.rfind(" ", 0, shared) + 1
    start = min(max(word, shared - room // 2), len(name) - room)
    return f"{name[:_KEPT_OF_THE_START]}…{_cut(name[start:], room)}"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
