"""The result of one of the doctor's checks."""

from collections.abc import Callable
from dataclasses import dataclass

from imagepipeline_data.errors import RetriableError, UserError


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str
    """What was found, or what is wrong and how to fix it."""
    warning: bool = False
    """The job may well run, but not as its owner would want."""


def warning(check: str, detail: str) -> Finding:
    return Finding(check, True, detail, warning=True)


def attempt(check: str, look: Callable[[], str]) -> Finding:
    try:
        return Finding(check, True, look())
    except (UserError, RetriableError, OSError) as error:
        return Finding(check, False, str(error))
