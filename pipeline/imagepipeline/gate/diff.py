"""What differs between two models: the pictures fixed and broken, the settings, and the data.

A picture counts only by answers from models that did not train on it: out of fold, or as they ship.
"""

import csv
import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.caches import prediction_cache
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.decisions import Decision
from imagepipeline.artifacts.evaluations import PREDICTIONS, metrics_of
from imagepipeline.artifacts.jobs import changed_settings
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import Version
from imagepipeline.gate.changes import with_old_identities
from imagepipeline.gate.held_out import seen_by
from imagepipeline.gate.refitting import regrouped
from imagepipeline.runtime.predictions import SCHEMA, read_predictions
from imagepipeline.spec import Job
from imagepipeline.tasks import task_of
from imagepipeline_data.dataset import Dataset, first_of_each
from imagepipeline_data.sources.labelling import Labelling, Labels, labelling_of
from imagepipeline_data.sources.labels import renamed
from imagepipeline_data.sources.listing import public_keys
from imagepipeline_data.sources.words import without_apostrophe
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import Json
from imagepipeline_data.storage.outputs import Output

_COLUMNS = ["key", "label", "split", "sha1", "page", "unscored", "fingerprint", "duplicate_group"]
_WITH_NULLS = pc.CountOptions("all")

Predict = Callable[[Classifier, pa.ChunkedArray], pa.Table]
"""Returns `sha1`, `classes`, `scores` and `novelty` for as many of these pictures as it can."""


@dataclass(frozen=True)
class Side:
    """A version, or a run's candidate."""

    store: Store
    classifier: Classifier
    decision: Decision
    job: Job
    manifest: pa.Table
    records: Location
    """The folder with its `predictions.csv`."""
    is_pruned: bool = False

    @classmethod
    def of_version(cls, version: Version) -> Self:
        known = version.classifier, version.decision, version.job, version.manifest(_COLUMNS)
        return cls(version.store, *known, version.report.parent, version.is_pruned)

    @classmethod
    def of_candidate(cls, run: Run) -> Self:
        classifier, dataset = Classifier.open(run.output("train")), Dataset.open(run.output("preprocess"))
        decision = metrics_of(run).decision(classifier.classes)
        return cls(
            run.store, classifier, decision, run.job, dataset.manifest(_COLUMNS), run.output("evaluate")
        )

    def answers(
        self, pictures: pa.Table, groups: pa.Table, predict: Predict | None
    ) -> tuple[Labels, np.ndarray]:
        """Returns each picture's held-out answer, or null, and which of them are out of fold.

        An answer is not held out if, by these `groups`, a relative lay in another fold.
        """
        stored = None if self.is_pruned else self.classifier.out_of_fold()
        known = self._worded(SCHEMA.empty_table() if stored is None else stored)
        if len(known):
            rows, is_parted = regrouped(self.manifest, groups)
            known = known.filter(pc.invert(pc.is_in(known["sha1"], rows["sha1"].filter(is_parted))))
        is_out_of_fold = np.asarray(pc.is_in(pictures["sha1"], known["sha1"]))
        learnt = self.manifest["sha1"].filter(pc.not_equal(self.manifest["split"], "test"))
        families = groups["duplicate_group"].filter(pc.is_in(groups["sha1"], learnt))
        unseen = pictures.filter(
            ~is_out_of_fold & ~np.asarray(pc.is_in(pictures["duplicate_group"], families))
        )
        unseen = unseen["sha1"].filter(~seen_by(self.classifier, unseen))
        sources = [self._cached, self._on_its_test_split]
        if predict and not self.is_pruned:
            sources.append(lambda sha1s: self._worded(predict(self.classifier, sha1s)))
        for source in sources:
            if len(lacking := unseen.filter(pc.invert(pc.is_in(unseen, known["sha1"])))):
                known = pa.concat_tables([known, source(lacking)])
        return known["answer"].take(pc.index_in(pictures["sha1"], known["sha1"])), is_out_of_fold

    def _cached(self, sha1s: pa.ChunkedArray) -> pa.Table:
        found = prediction_cache(self.store, self.classifier).find(sha1s)["sha1"].drop_null()
        return self._worded(
            pa.Table.from_batches(read_predictions(self.store, self.classifier, found), SCHEMA)
        )

    def _on_its_test_split(self, sha1s: pa.ChunkedArray) -> pa.Table:
        """This record outlives the caches, and a pruned version's model."""
        said = {}
        with suppress(Damaged):
            text = Output.open(self.records).read_bytes(PREDICTIONS).decode("utf-8-sig")
            for row in csv.DictReader(io.StringIO(text, newline="")):
                if not row.get("test_set"):
                    said[without_apostrophe(row["key"])] = without_apostrophe(row["predicted"])
        rows = self.manifest.filter(pc.is_in(self.manifest["sha1"], sha1s))
        answers = pa.array(map(said.get, rows["key"].to_pylist()), pa.string())
        return pa.table({"sha1": rows["sha1"], "answer": answers}).drop_null()

    def _worded(self, predictions: pa.Table) -> pa.Table:
        """Returns `sha1`, and the `answer` that a user gets, written as a label is."""
        answers = pa.array([], pa.string())
        if len(predictions):  # Any label will do, since only the answer is read.
            rows = predictions.append_column("label", pa.repeat(self.decision.classes[0], len(predictions)))
            answers = task_of(self.classifier.task).predictions.of(self.decision, rows).sheet()["predicted"]
        return pa.table({"sha1": predictions["sha1"], "answer": answers})


class Diff(NamedTuple):
    fixed: list[Json]
    broken: list[Json]
    """Each has `key`, `label`, `sha1`, `page`, the answers `before` and `after`, and `out_of_fold`."""
    compared: int
    settings: dict[str, Json]
    """Has `before` and `after` for each dotted key that differs."""
    data: Json


def diff(
    older: Side,
    newer: Side,
    names: Mapping[str, str],
    predict: Predict | None = None,
    *,
    backwards: bool = False,
) -> Diff:
    """Compares on the newer one's pictures. `names` has its names for the classes that were renamed.

    Without `predict`, only stored predictions count. `backwards` gives the step from the newer to the older.
    """
    labelling, step = labelling_of(newer.classifier.task), -1 if backwards else 1
    then = renamed(older.manifest, names, labelling)
    classes = [{names.get(each, each) for each in older.classifier.classes}, set(newer.classifier.classes)]
    unshared = dict.fromkeys(classes[0] ^ classes[1])
    pictures = _comparable(newer.manifest, then, unshared, labelling)
    if older.classifier.task != newer.classifier.task:
        pictures = pictures[:0]
    (old, old_folds), (new, new_folds) = (
        side.answers(pictures, newer.manifest, predict) for side in (older, newer)
    )
    before, after = [labelling.renamed(old, names), new][::step]
    columns = {"before": before, "after": after, "out_of_fold": old_folds | new_folds}
    rows = pa.table({name: pictures[name] for name in ("label", "sha1", "page")} | columns)
    rows = rows.add_column(0, "key", public_keys(pictures["key"]))
    rows = rows.filter(pc.field("before").is_valid() & pc.field("after").is_valid())
    changed = rows.filter(pc.field("before") != pc.field("after"))
    changed = changed.sort_by([("out_of_fold", "ascending"), ("key", "ascending")])
    was_right, is_right = (
        _right(changed["label"], changed[each], unshared, labelling) for each in ("before", "after")
    )
    first, second = [older, newer][::step]
    return Diff(
        fixed=changed.filter(is_right & ~was_right).to_pylist(),
        broken=changed.filter(was_right & ~is_right).to_pylist(),
        compared=len(rows),
        settings=changed_settings(first.job, second.job),
        data=_changed_data(*[then, newer.manifest][::step], *classes[::step])
        | {"classes_renamed": {new: old for old, new in names.items()} if backwards else dict(names)},
    )


def _comparable(
    now: pa.Table, then: pa.Table, unshared: Mapping[str, None], labelling: Labelling
) -> pa.Table:
    """Keeps the pictures that have one label in both, since a model is always right by its own word."""
    rows = pa.concat_tables(each.select(["sha1", "label"]) for each in (now, then))
    rows = (
        renamed(rows, unshared, labelling)
        .group_by("sha1")
        .aggregate([("label", "count_distinct", _WITH_NULLS)])
    )
    agreed = rows["sha1"].filter(pc.equal(rows["label_count_distinct"], 1))
    now = now.filter(pc.is_valid(labelling.renamed(now["label"], unshared)))
    return first_of_each(now.filter(pc.field("unscored").is_null() & pc.field("sha1").isin(agreed)), "sha1")


def _right(labels: Labels, answers: Labels, unshared: Mapping[str, None], labelling: Labelling) -> np.ndarray:
    """Of several labels, those that a picture leaves unknown or that only one model has do not count."""

    def is_right(label: str, answer: str) -> bool:
        wanted, unknown = labelling.choices(label)
        return not (set(labelling.choices(answer).present) ^ set(wanted)).difference(unknown, unshared)

    return np.fromiter(map(is_right, labels.to_pylist(), answers.to_pylist()), bool, len(labels))


def _changed_data(before: pa.Table, after: pa.Table, had: set[str], has: set[str]) -> Json:
    """Counts pictures by their content, so a moved or resized file is no change."""
    then, now = (each.select(["sha1", "label"]) for each in (before, with_old_identities(after, before)))
    relabelled = now.join(then, ["sha1", "label"], join_type="left anti")["sha1"]

    def distinct(sha1s: Labels, among: Labels, *, inside: bool) -> int:
        return len(pc.unique(sha1s.filter(pc.equal(pc.is_in(sha1s, among), inside))))

    return {
        "pictures": {"before": len(before), "after": len(after)},
        "added": distinct(now["sha1"], then["sha1"], inside=False),
        "removed": distinct(then["sha1"], now["sha1"], inside=False),
        "relabelled": distinct(relabelled, then["sha1"], inside=True),
        "classes_added": sorted(has - had),
        "classes_removed": sorted(had - has),
    }
