"""The two kinds of failure that reach a user as a message instead of a traceback."""

import difflib
from collections.abc import Collection, Iterable

from imagepipeline_data.credentials import without_credentials


class _Message(Exception):
    """A message may quote any setting or cell, and is logged, so it never shows a URL's credentials."""

    def __str__(self) -> str:
        return without_credentials(super().__str__())


class UserError(_Message):
    """A mistake in settings or input, which no retry can fix. The message names the cause and the fix."""


class RetriableError(_Message):
    """A fault around the job, such as an outage or a lost container, which a retry may outlast."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them when none is near."""
    options = sorted(choices)
    if nearest := difflib.get_close_matches(word, options, n=1):
        return f'Did you mean "{nearest[0]}"?'
    return f"The choices are: {', '.join(options)}." if options else ""


def some_of(names: Collection[str], most: int = 8) -> str:
    """A list that is short enough for a sentence."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + rest or "nothing"


def counted(count: int, noun: str, verbs: str = "") -> str:
    """Gives "1 class" or "1,200 classes". `verbs` follows, in the form that fits, as from "has/have"."""
    one, _, many = verbs.partition("/")
    plural = noun + ("es" if noun.endswith("s") else "s")
    return (f"1 {noun} {one}" if count == 1 else f"{count:,} {plural} {many}").rstrip()
