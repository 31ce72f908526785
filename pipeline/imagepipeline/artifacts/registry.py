"""One model's history and versions, as they are in the store."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import Literal, TypedDict

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.healing import with_way_out
from imagepipeline.artifacts.history import History, Rollback, Verdict
from imagepipeline.artifacts.metrics import BALANCED_ACCURACY, METRICS, Estimate, Metrics, Published
from imagepipeline.artifacts.versions import Version
from imagepipeline.names import checked_name
from imagepipeline.spec import Job
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged, Missing
from imagepipeline_data.storage.documents import read_json
from imagepipeline_data.storage.journal import MirroredJournal
from imagepipeline_data.storage.leases import Lease, hold


class VersionRow(TypedDict):
    """A version, as `imagepipeline models list NAME --json` prints it."""

    version: int
    status: Literal["current", "replaced", "rolled back"]
    baseline: bool
    backbone: str | None
    size: str | None
    """Of the pictures that it takes, as in `154 px`. Both are None if the version is damaged."""
    accuracy: float | None
    balanced_accuracy: float | None
    measure: str
    """What the gate goes by: `balanced accuracy` or `mean F1`."""
    score: dict[str, float] | None
    """That on the test split: its `value`, and the `low` and `high` ends of its 95% interval."""
    test_sets: dict[str, dict[str, float]]
    """The same on each extra test set."""
    as_of: str
    override: str | None
    pruned: bool
    unchanged_as_of: str | None


class Registry:
    """Every call reads the history again. A damaged history raises Damaged, for this model alone."""

    def __init__(self, store: Store, name: str) -> None:
        try:
            self.store, self.name = store, checked_name(name)
        except ValueError as error:
            raise UserError(str(error)) from None
        self.journal = MirroredJournal(store, layout.HISTORIES.at(store, self.name))
        self._entries: list[Verdict | Rollback] = []

    def history(self) -> History:
        history = self._read_history()
        listed = self.store.last_listing(layout.VERSIONS.at(self.store, self.name))
        if listed is not None and {each.name for each in listed} <= _runs_in(history):
            return history  # This run has seen the versions' folders before, and each has its entry.
        # A run records its promote stage after its verdict, so the record proves that there was one.
        if judged := [run for run in self.unlisted(history) if self._has_promote_record(run.name)]:
            self.store.look_again(self.journal.folder)
            history = self._read_history()
            if set(judged) & set(self.unlisted(history)):
                raise Missing.of(self.journal.entry(len(history.entries) + 1))
        return history

    def unlisted(self, history: History) -> list[Location]:
        """The version folders with no verdict: their run is under way or was killed, or it is lost."""
        judged = _runs_in(history)
        return [each for each, _ in layout.VERSIONS.find(self.store, self.name) if each.name not in judged]

    def append(self, entry: Verdict | Rollback, *, after: History) -> bool:
        """Adds an entry. Returns False if the history has grown meanwhile: read it and decide again."""
        return self.journal.append(entry.encode(), after=len(after.entries))

    def current(self) -> Version | None:
        history = self.history()
        return self.version_in(history, history.current) if history.current else None

    def version(self, number: int | None = None) -> Version:
        """That version or the current one, for using its model."""
        return self.version_in(self.history(), number).require_model()

    def versions(self) -> list[Version]:
        history = self.history()
        return [self.version_in(history, number) for number in history.promotions]

    def rows(self) -> list[VersionRow]:
        """Oldest first. Raises UserError if there is no version."""
        self.version_in(history := self.history())
        return [row_of(self.version_in(history, number), history) for number in history.promotions]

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
        return Version(self.store, self.name, number, folder, verdict.as_of, verdict.at, report)

    def roll_back(self, to: int | None = None, reason: str | None = None) -> Version:
        """Makes version `to` current, or else the one that the current version replaced."""
        self.version_in(self.history())  # A mistyped name must leave no lease behind.
        with self.old_versions_held() as lease:
            while True:
                history = self.history()
                target = self.version_in(history, self._previous(history) if to is None else to)
                if target.number == history.current:
                    return target
                target.require_model().check()
                lease.check()
                if self.append(Rollback(version=target.number, reason=reason), after=history):
                    return target

    def old_versions_held(self) -> AbstractContextManager[Lease]:
        """Keeps a rollback and a pruning from choosing the same version."""
        return hold(self.store, f"versions/{self.name}")

    def _previous(self, history: History) -> int:
        for number in history.lineage(history.current)[1:]:
            if number not in history.rolled_back:
                return number
        raise UserError(
            f'"{self.name}" is at version {history.current}, and has no earlier one to go back to.'
        )

    def _read_history(self) -> History:
        files = self.journal.entries()
        with ThreadPoolExecutor(8) as pool:
            self._entries = [*self._entries, *pool.map(read_entry, files[len(self._entries) :])]
        history = History()
        for file, entry in zip(files, self._entries, strict=False):
            if not history.can_follow(entry):
                raise Damaged.of(file, f"version {entry.version} does not follow from the entries before it")
            history.add(entry)
        return history

    def _has_promote_record(self, run_id: str) -> bool:
        return layout.STAGE_RESULTS.at(self.store, self.name, run_id, "promote").exists()

    def _why_no_version(self, history: History) -> str:
        if history.verdicts:
            reasons = " ".join(history.verdicts[-1].reasons)
            return f'"{self.name}" has no version yet. Its last candidate was rejected: {reasons}'
        if self.unlisted(history):
            return (
                f'"{self.name}" has a version folder, but {self.journal.entry(1)} is missing. '
                "Unless its first run is still under way or was killed, restore the history from a backup."
            )
        fix = did_you_mean(self.name, model_names(self.store)) or "Train one, or name another store."
        return f'There is no model "{self.name}" in {self.store.root}. {fix}'


def _runs_in(history: History) -> set[str]:
    return {verdict.run.rpartition("/")[2] for verdict in history.verdicts}


class _Network(TypedDict):
    backbone: str | None
    size: str | None


def network_of(version: Version) -> _Network:
    try:
        (height, width, _), backbone = version.classifier.recipe.shape, version.job.model.backbone_name
    except UserError:
        return {"backbone": None, "size": None}
    return {"backbone": backbone or "own model", "size": f"{width}{f' x {height}' * (height != width)} px"}


def published_by(store: Store, verdict: Verdict) -> Published:
    """Formats 1 and 2 kept the intervals only beside the report, which `gc` may have removed."""
    if verdict.published:
        return verdict.published
    with suppress(UserError, OSError):
        return Metrics.read((store / verdict.report).parent / METRICS).published
    value = verdict.balanced_accuracy
    score = None if value is None else Estimate(value=value, low=value, high=value)
    return Published(measure=BALANCED_ACCURACY, score=score, test_sets={})


def row_of(version: Version, history: History) -> VersionRow:
    number, verdict = version.number, history.promotions[version.number]
    is_current, is_rolled_back = number == history.current, number in history.rolled_back
    unchanged, published = history.unchanged_as_of(number), published_by(version.store, verdict)
    return {
        "version": number,
        "status": "current" if is_current else "rolled back" if is_rolled_back else "replaced",
        "baseline": number == history.baseline,
        **network_of(version),
        "accuracy": verdict.accuracy,
        "balanced_accuracy": verdict.balanced_accuracy,
        "measure": published.measure,
        "score": dict(published.score) if published.score else None,
        "test_sets": {name: dict(score) for name, score in published.test_sets.items()},
        "as_of": verdict.as_of.isoformat(),
        "override": verdict.override,
        "pruned": version.is_pruned,
        "unchanged_as_of": unchanged.isoformat() if unchanged else None,
    }


def usable_references(job: Job, store: Store) -> list[Version]:
    """The baseline and, last, the current version.

    With `promote.override` the damaged ones are left out, since that is how a model gets past them.
    """
    history = (registry := Registry(store, job.name)).history()
    versions = [registry.version_in(history, number) for number in history.references]
    overrides = history.may_override(job.promote.override)
    return [version for version in versions if not (overrides and version.damage())]


def read_entry(file: Location) -> Verdict | Rollback:
    entry = read_json(file)
    return Rollback.parse(entry, file) if entry.get("outcome") == "rollback" else Verdict.parse(entry, file)


def model_names(store: Store) -> list[str]:
    """Every model that has a history or a version's folder."""
    folders = [folder.parent for folder, _ in layout.HISTORIES.find(store)]
    folders += [folder.parent.parent for folder, _ in layout.VERSIONS.find(store)]
    return sorted({folder.name for folder in folders})


def histories(
    store: Store, names: list[str] | None = None
) -> tuple[dict[str, History], dict[str, Exception]]:
    """The history of each model, and the error for each whose history is damaged or cannot be read."""
    whole: dict[str, History] = {}
    damaged: dict[str, Exception] = {}
    for name in model_names(store) if names is None else names:
        try:
            if (history := Registry(store, name).history()).entries:
                whole[name] = history
        except Damaged as damage:
            damaged[name] = with_way_out(damage)
        except (UserError, OSError) as error:  # A later release wrote it, or another user did.
            damaged[name] = error
    return whole, damaged
