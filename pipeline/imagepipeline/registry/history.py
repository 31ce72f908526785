"""A model's history: a journal of verdicts and rollbacks, from which the current version follows.

Appending an entry is the only step that changes what anybody sees. Whatever an entry refers to is
published first, so a writer may be killed at any point, and the loser of a race decides again.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from imagepipeline.names import checked_name
from imagepipeline.registry.version import Version
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import encode_json, read_json
from imagepipeline_data.storage.journal import Journal


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Verdict(_Entry):
    """What became of one run's candidate. Paths start at the store."""

    outcome: Literal["promoted", "rejected", "outdated", "unchanged"]
    """`outdated`: the current version has newer data. `unchanged`: the candidate is the current version."""
    reasons: tuple[str, ...]
    run: str
    as_of: datetime
    model_key: str
    """Stands for the trained weights and the threshold."""
    basis: str
    """Stands for the scores and the settings that they were judged by."""
    accuracy: float | None
    balanced_accuracy: float | None
    report: str
    """`gc` may have removed it, unless it is a version's."""
    version: int | None = None
    """The version that the candidate became, or already was."""
    folder: str | None = None
    baselines: tuple[int, ...] = ()
    """The versions that candidates are held against while the promoted one is current."""
    override: str | None = None
    """The user's reason, if the candidate was promoted only because of it."""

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

    def add(self, entry: Verdict | Rollback) -> None:
        self.entries.append(entry)
        if entry.outcome == "rejected":
            self.rejections_in_a_row += 1
        if entry.version is None:
            return
        if isinstance(entry, Rollback):
            self.rolled_back |= set(self.lineage(self.current)) - set(self.lineage(entry.version))
            self.rolled_back.discard(entry.version)
        else:
            if entry.promoted:
                self.promotions[entry.version], self.replaced[entry.version] = entry, self.current
            known = self.fresh_as_of.get(entry.version, entry.as_of)
            if entry.as_of < known:
                return  # A backfill that happens to give the current model says nothing about today's data.
            self.fresh_as_of[entry.version] = entry.as_of
        self.current, self.rejections_in_a_row = entry.version, 0

    def lineage(self, number: int | None) -> list[int]:
        """This version, the one that it replaced, and so on."""
        numbers = []
        while number is not None:
            numbers.append(number)
            number = self.replaced[number]
        return numbers

    @property
    def verdicts(self) -> list[Verdict]:
        return [entry for entry in self.entries if isinstance(entry, Verdict)]

    @property
    def baselines(self) -> tuple[int, ...]:
        return self.promotions[self.current].baselines if self.current else ()


class Registry:
    """One model's versions. Every call sees the store as it is then."""

    def __init__(self, store: Store, name: str) -> None:
        try:
            self.store, self.name = store, checked_name(name)
        except ValueError as error:
            raise UserError(str(error)) from None
        self.folder = store / f"registry/{self.name}"
        self._journal = Journal(store, self.folder / "history")
        self._entries: list[Verdict | Rollback] = []

    def history(self) -> History:
        # Count up to the newest: a listing made during a race may show an entry without the one before.
        unread = range(len(self._entries) + 1, max(self._journal.numbers(), default=0) + 1)
        with ThreadPoolExecutor(8) as pool:
            self._entries = [*self._entries, *pool.map(self._read, unread)]
        history = History()
        for entry in self._entries:
            history.add(entry)
        return history

    def append(self, entry: Verdict | Rollback, *, after: History) -> bool:
        """False if the history has grown since it was read. Then read it again and decide again."""
        return self._journal.append(encode_json(entry.model_dump(mode="json")), after=len(after.entries))

    def current(self) -> Version | None:
        history = self.history()
        return self.version_in(history, history.current) if history.current else None

    def version(self, number: int | None = None) -> Version:
        """That version, or the current one."""
        return self.version_in(self.history(), number)

    def versions(self) -> list[Version]:
        history = self.history()
        return [self.version_in(history, number) for number in history.promotions]

    def verdicts(self) -> list[Verdict]:
        """One for each run that reached promote, oldest first."""
        return self.history().verdicts

    def version_in(self, history: History, number: int | None = None) -> Version:
        if history.current is None:
            raise UserError(self._why_no_version(history))
        number = history.current if number is None else number
        if number not in history.promotions:
            raise UserError(
                f'"{self.name}" has no version {number}. Its newest is {len(history.promotions)}.'
            )
        verdict = history.promotions[number]
        folder, report = self.store / str(verdict.folder), self.store / verdict.report
        return Version(self.name, number, folder, verdict.as_of, verdict.at, report)

    def roll_back(self, to: int | None = None, reason: str | None = None) -> Version:
        """Makes version `to` current, or else the one that the current version replaced."""
        while True:
            history = self.history()
            current = self.version_in(history).number
            earlier = [number for number in history.lineage(current)[1:] if number not in history.rolled_back]
            if to is None and not earlier:
                raise UserError(
                    f'"{self.name}" is at version {current}, and has no earlier one to go back to.'
                )
            target = self.version_in(history, earlier[0] if to is None else to)
            if target.number == current:
                return target
            if self.append(Rollback(version=target.number, reason=reason), after=history):
                return target

    def _read(self, number: int) -> Verdict | Rollback:
        entry = read_json(self._journal.entry(number))
        return Rollback(**entry) if entry["outcome"] == "rollback" else Verdict(**entry)

    def _why_no_version(self, history: History) -> str:
        if history.verdicts:
            reasons = " ".join(history.verdicts[-1].reasons)
            return f'"{self.name}" has no version yet. Its last candidate was rejected: {reasons}'
        fix = did_you_mean(self.name, model_names(self.store)) or "Train one, or name another store."
        return f'There is no model "{self.name}" in {self.store.root}. {fix}'


def model_names(store: Store) -> list[str]:
    """Every model that has had a verdict, promoted or not."""
    names = (entry.name for entry in (store / "registry").entries() if entry.is_folder)
    return [name for name in names if (store / f"registry/{name}/history").exists()]
