"""Readings of a source that are probably wrong, and the older models that may keep them.

Where there is one right reading, a new model gets it. Where there are several, its run stops. A model that
was trained on the doubtful reading before anybody doubted it keeps that reading, so that an upgrade neither
changes its classes nor ends its schedule. Its verdicts say so, and its versions list what it keeps.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from imagepipeline_data.errors import UserError

KEPT_READINGS = "kept_readings"
"""The key, among a version's details, of the names of the doubts that it has lived with."""
_SOURCE = re.compile(r"(?<!\S)source\.(?=[a-z])")

Way = tuple[str, str]
"""What the user may mean, and the setting for that."""


class Doubt(NamedTuple):
    name: str
    """Stays the same from run to run, as in `column:patient_id`."""
    problem: str
    ways: Sequence[Way]
    classes: Collection[str] = ()
    keys: Collection[str] = ()
    """A model that was read in this way has one of these classes, and one of these pictures."""

    def __str__(self) -> str:
        return self.problem + "".join(f"\n  {meant}: {setting}" for meant, setting in self.ways)

    def as_kept(self) -> str:
        ways = " ".join(f"{meant}: {' '.join(setting.split())}." for meant, setting in self.ways)
        return f"{self.problem} The model is older than this check, so it is read as before. {ways}"


@dataclass(frozen=True)
class Precedent:
    """How the model's current version was read. The default is that of a new model."""

    kept: Collection[str] | None = ()
    """The doubts that it has lived with. None for a version from before they were listed."""
    classes: Collection[str] = ()
    """Under the names that it has for them, and those that its source had."""
    keys: Callable[[], Iterable[str]] = tuple
    test_set: str = ""
    """The name of the extra test set that is being listed, of whose pictures a version knows nothing."""

    def name_of(self, doubt: Doubt) -> str:
        return f"{self.test_set}/{doubt.name}" if self.test_set else doubt.name

    def keeps(self, doubt: Doubt) -> bool:
        """Returns whether the model already has the doubtful reading."""
        if self.kept is not None:
            return self.name_of(doubt) in self.kept
        if self.test_set:
            return True
        has_class = not doubt.classes or not {*doubt.classes}.isdisjoint(self.classes)
        return has_class and (not doubt.keys or not {*doubt.keys}.isdisjoint(self.keys()))

    def of_test_set(self, name: str, classes: Iterable[str]) -> "Precedent":
        """`classes` are those of the run, whose spelling the test set takes."""
        return replace(self, test_set=name, classes={*self.classes, *classes})

    def addressed(self, doubt: Doubt) -> Doubt:
        """Returns the doubt with the settings of the test set, if that is what is being listed."""
        section = f"test_sets.{self.test_set}." if self.test_set else "source."
        return doubt._replace(
            ways=[(meant, _SOURCE.sub(lambda _: section, how)) for meant, how in doubt.ways]
        )

    def stop_unless_kept(self, doubts: Iterable[Doubt]) -> None:
        if new := [str(self.addressed(doubt)) for doubt in doubts if not self.keeps(doubt)]:
            raise UserError("\n".join(dict.fromkeys(new)))
