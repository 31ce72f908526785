"""One finding of the gate, and the words that findings share."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from imagepipeline_data.errors import counted, some_of

ROUNDING = 1e-9
"""Keeps a score that equals its limit from failing by a float's last digit."""


@dataclass(frozen=True)
class Check:
    result: Literal["passed", "noted", "failed", "barred"]
    """An override lifts `failed`, but not `barred`."""
    reason: str
    gist: str = ""
    """A clause without figures or settings, which can end the verdict's first sentence."""
    advice: str = ""
    """What to do about a failure. It is left out once an override has answered it."""

    @property
    def stops(self) -> bool:
        return self.result in ("failed", "barred")


def the_classes(labels: Collection[str]) -> str:
    quoted = [f'"{label}"' for label in labels]
    return f"the class{'es' if len(labels) > 1 else ''} {some_of(quoted)}"


def pictures(count: int) -> str:
    return counted(count, "picture")
