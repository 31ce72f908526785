"""A model's history: a journal of verdicts and rollbacks, from which the current version follows.

Appending an entry is the only step that changes what anybody sees. Whatever an entry refers to is
published first, so a writer may be killed at any point, and the loser of a race decides again.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import Field

from imagepipeline.artifacts.metrics import Published
from imagepipeline_data.storage.documents import Document

_CLOCK_SKEW = timedelta(minutes=10)


class _Entry(Document):
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Verdict(_Entry):
    """What became of one run's candidate. Paths start at the store."""

    outcome: Literal["promoted", "rejected", "outdated", "unchanged"]
    """`outdated`: the current version has newer data. `unchanged`: the candidate is the current version."""
    reasons: tuple[str, ...]
    """The first sums up the others, unless format 1 wrote them."""
    run: str
    as_of: datetime
    model_key: str
    """Stands for the train key and the threshold."""
    weights: str | None = None
    """The key of the weights. Format 1 has neither this nor `inputs`."""
    inputs: str | None = None
    """The key of the pictures and settings that it was trained with."""
    basis: str
    """Stands for the scores and the settings that they were judged by."""
    accuracy: float | None
    balanced_accuracy: float | None
    published: Published | None = None
    """Formats 1 and 2 have this only in the `metrics.json` beside the report."""
    report: str
    """`gc` may have removed it, unless it is a version's."""
    version: int | None = None
    """The version that the candidate became, or already was."""
    folder: str | None = None
    baselines: tuple[int, ...] = ()
    """Ends with the `baseline`. Formats 1 and 2 could have a second."""
    override: str | None = None
    """The user's reason, if the candidate was promoted only because of it."""
    renamed: dict[str, str] = Field(default_factory=dict)
    """The promoted model's name for each class that the version before it called something else."""

    @property
    def baseline(self) -> int | None:
        """The version that candidates are held against while the promoted one is current."""
        return self.baselines[-1] if self.baselines else None

    @property
    def promoted(self) -> bool:
        return self.outcome == "promoted"


class Rollback(_Entry):
    outcome: Literal["rollback"] = "rollback"
    version: int
    """The version that became current."""
    reason: str | None = None


@dataclass
class History:
    """The journal as it stood at one moment, and the state that its entries add up to."""

    entries: list[Verdict | Rollback] = field(default_factory=list)
    promotions: dict[int, Verdict] = field(default_factory=dict)
    current: int | None = None
    replaced: dict[int, int | None] = field(default_factory=dict)
    """The version that was current before each one."""
    rolled_back: set[int] = field(default_factory=set)
    fresh_as_of: dict[int, datetime] = field(default_factory=dict)
    """The date of the newest data that each version is known to be the model of."""
    rejections_in_a_row: int = 0
    rolled_back_from: int | None = None
    """The version that a rollback left, until the next promotion."""

    def can_follow(self, entry: Verdict | Rollback) -> bool:
        """Format 1 has no checksums, so a changed version number shows only in this way."""
        if entry.outcome == "promoted":
            return entry.version == len(self.promotions) + 1
        return entry.version is None or entry.version in self.promotions

    def add(self, entry: Verdict | Rollback) -> None:
        self.entries.append(entry)
        if entry.outcome == "rejected":
            self.rejections_in_a_row += 1
        if entry.version is None:
            return
        if isinstance(entry, Rollback):
            self.rolled_back |= set(self.lineage(self.current)) - set(self.lineage(entry.version))
            self.rolled_back.discard(entry.version)
            self.rolled_back_from = self.current
        else:
            if entry.promoted:
                self.promotions[entry.version], self.replaced[entry.version] = entry, self.current
                self.rolled_back_from = None
            if self.is_older_than(entry.version, entry.as_of, now=entry.at):
                return  # A backfill that happens to give the current model says nothing about today's data.
            self.fresh_as_of[entry.version] = entry.as_of
        self.current, self.rejections_in_a_row = entry.version, 0

    def is_older_than(self, number: int, as_of: datetime, now: datetime | None = None) -> bool:
        """Whether data of this date is older than the version's.

        A version's date that still lies in the future was taken from a fast clock, and outdates nothing.
        """
        known = self.fresh_as_of.get(number, as_of)
        return as_of < known <= (now or datetime.now(UTC)) + _CLOCK_SKEW

    def current_after(self, entry: Verdict | Rollback) -> int | None:
        """Returns the version that was current once this entry had been added."""
        then = History()
        for each in self.entries[: self.entries.index(entry) + 1]:
            then.add(each)
        return then.current

    def unchanged_as_of(self, number: int) -> datetime | None:
        """The date of the newest later data that gave this very version again, if a run has seen any."""
        fresh = self.fresh_as_of[number]
        return fresh if fresh > self.promotions[number].as_of else None

    def promoted_by(self, reason: str) -> int | None:
        """Returns the version that this override promoted, if any. Case and spacing make no new reason."""
        words = reason.casefold().split()
        same = (n for n, each in self.promotions.items() if (each.override or "").casefold().split() == words)
        return next(same, None)

    def may_override(self, reason: str | None) -> bool:
        """One reason overrides once, so one that is left in a job file does not switch the gate off."""
        return reason is not None and self.promoted_by(reason) is None

    def lineage(self, number: int | None) -> list[int]:
        """This version, the one that it replaced, and so on."""
        numbers = []
        while number is not None:
            numbers.append(number)
            number = self.replaced[number]
        return numbers

    def name_today(self, label: str, number: int) -> str:
        """Returns the current version's name for a class of an earlier version in its lineage."""
        lineage = self.lineage(self.current)
        for later in reversed(lineage[: lineage.index(number)]):
            label = self.promotions[later].renamed.get(label, label)
        return label

    @property
    def verdicts(self) -> list[Verdict]:
        return [entry for entry in self.entries if isinstance(entry, Verdict)]

    @property
    def baseline(self) -> int | None:
        return self.promotions[self.current].baseline if self.current else None

    @property
    def references(self) -> list[int]:
        """The versions that a candidate is held against: the baseline and, last, the current one."""
        return [*dict.fromkeys(filter(None, (self.baseline, self.current)))]
