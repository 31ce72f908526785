"""The model that pictures are picked for, and the pictures that it has no need of."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.registry import Registry, model_names
from imagepipeline.artifacts.reviews import Review
from imagepipeline.artifacts.runs import Run
from imagepipeline.spec import Job
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.sources.corrections.rounds import Row, read_round, round_files
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.sources.selection import plain_keys, without_excluded
from imagepipeline_data.sources.words import without_apostrophe
from imagepipeline_data.splits.ledger import Ledger
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged, Missing

_KNOWN = ["sha1", "fingerprint"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TargetModel:
    store: Store
    name: str
    classifier: Classifier | None
    """None if the pictures are ranked by the classes' names, for want of a model or on request."""
    version: int | None
    """None for a candidate."""
    job: Job
    """The newest, which may have labels that the classifier has not learnt yet."""
    latest: Run | None
    is_new: bool = False

    @classmethod
    def find(
        cls, store: Store, name: str, version: int | None = None, candidate: bool = False
    ) -> "TargetModel":
        """Takes that version or the current one. Failing that, or if asked, the newest trained candidate."""
        if candidate and version is not None:
            raise UserError("--candidate and --version each name a model. Keep one of them.")
        registry = Registry(store, name)
        latest = next(runs_past(registry, "preprocess"), None)
        if version is None and (candidate or registry.history().current is None):
            if run := next(runs_past(registry, "train"), None):
                classifier = Classifier.open(run.output("train"))
                return cls(store, registry.name, classifier, None, (latest or run).job, latest)
            if not candidate and (start := Review(store, registry.name).refresh().start):
                return cls(store, registry.name, None, None, start.job(registry.name), latest)
            if candidate or latest or registry.verdicts():
                raise UserError(
                    f'"{registry.name}" has no trained candidate in {store.root}. Run its job, at least '
                    "`--until train`, and pick again."
                )
            if not registry.unlisted(registry.history()):
                fixes = (
                    did_you_mean(name, model_names(store)),
                    "To start one from names, add --classes A,B,C.",
                )
                raise UserError(f'There is no model "{name}" in {store.root}. {" ".join(fixes).strip()}')
        chosen = registry.version(version)
        return cls(store, registry.name, chosen.classifier, chosen.number, (latest or chosen).job, latest)

    @classmethod
    def without_a_model(cls, store: Store, name: str, blank: Job) -> "TargetModel":
        """Takes what the store knows of this name. If that is nothing, it has the `blank` job."""
        registry = Registry(store, name)
        latest, start = (
            next(runs_past(registry, "preprocess"), None),
            Review(store, registry.name).refresh().start,
        )
        last = latest or registry.current()
        job = last.job if last else start.job(registry.name) if start else blank
        return cls(store, registry.name, None, None, job, latest, is_new=not (last or start))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.classifier.classes if self.classifier else self.job.source.classes

    @property
    def task(self) -> str:
        return (self.classifier or self.job).task

    @property
    def trained_classes(self) -> tuple[str, ...]:
        return Ledger.read(self.store, self.name).classes

    @cached_property
    def _ledger(self) -> pa.Table:
        ledger = Ledger.read(self.store, self.name)
        if not (ledger.length or self.is_new):  # Picking would start a new one, and hide the loss.
            raise Missing.of(ledger.journal.entry(1))
        return ledger.pictures.append_column("fingerprint", ledger.fingerprints.column().cast(pa.binary()))

    def known(self, *, every_split: bool) -> pa.Table:
        """Returns `sha1` and `fingerprint` of its labelled pictures, and of all that may never train.

        With `every_split`, also of removed and picked pictures that are bound to train.
        """
        bound = self._ledger if every_split else self._ledger.filter(pc.field("split") != "train")
        tables = [bound.select(_KNOWN), *([self.classifier.trained_on()] if self.classifier else [])]
        if self.latest:
            tables.append(Dataset.open(self.latest.output("preprocess")).manifest(_KNOWN))
        return pa.concat_tables(tables).group_by(_KNOWN, use_threads=False).aggregate([])

    def groups_outside(self, split: str) -> pa.Array:
        """Returns the user's groups that lie in other splits. A new member here would be a leak."""
        return self._ledger.filter(pc.field("split") != split)["group"].unique().drop_null()

    def undecided(self, pool: pa.Table, out: Location) -> pa.Table:
        """Drops the pictures that the job excludes, or has in a test set, a round or a review."""
        rows = list(self._corrections(out))
        decided = [each.sha1 for each in Review(self.store, self.name).refresh().decisions.values()]
        sha1s = pa.chunked_array([[row.sha1 for row in rows if row.sha1], decided], pa.string())
        if self.latest and self.job.test_sets:
            listed = self.latest.pictures(["sha1", "test_set"]).drop_null()
            sha1s = pa.chunked_array([*sha1s.chunks, *listed["sha1"].chunks])
        keys = pa.array([without_apostrophe(row.key) for row in rows if not row.sha1], pa.string())
        by_key = pc.is_in(plain_keys(pool["key"]), plain_keys(keys))
        pool = pool.filter(pc.invert(pc.or_(pc.is_in(pool["sha1"], sha1s), by_key)))
        try:
            return without_excluded(pool, self.job.source.exclude, plain_keys)[0]
        except UserError as error:
            log.warning("Excluded pictures may be picked. %s", error)
            return pool

    def _corrections(self, out: Location) -> Iterator[Row]:
        """Reads the files as they are now, so that a round which awaits training is not picked again."""
        for path in self.job.source.corrections:
            try:
                for file in round_files([path]):
                    yield from read_round(file, labelling_of(self.job.task)).rows if file != out else ()
            except UserError as error:
                log.warning("Pictures of earlier rounds may be picked again. %s", error)


def runs_past(registry: Registry, stage: str) -> Iterator[Run]:
    """Yields the model's runs whose output of this stage is still in the store, the newest first."""
    store, ended = registry.store, {}
    for folder, _ in layout.RUNS.find(store, registry.name):
        ingested, record = (
            layout.STAGE_RESULTS.at(store, registry.name, folder.name, each).stat()
            for each in ("ingest", stage)
        )
        if ingested and record:  # The runs that `compare` trains have no ingest of their own.
            ended[folder] = record.modified_ns
    for folder in sorted(ended, key=lambda each: -ended[each]):
        with suppress(Damaged):
            if (run := Run.open(folder.uri)).output(stage).exists():
                yield run
