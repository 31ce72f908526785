"""What differs between two models: the pictures fixed and broken, the settings, and the data.

A picture counts only by answers from models that did not train on it: out of fold, or as they ship.
"""

import csv
import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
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
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.sources.labelling import Labelling, Labels, labelling_of
from imagepipeline_data.sources.labels import renamed
from imagepipeline_data.sources.listing import public_keys
from imagepipeline_data.sources.words import without_apostrophe
from imagepipeline_data.splits.groups import differs_within
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import Json
from imagepipeline_data.storage.outputs import Output

_COLUMNS = ["label", "split", "sha1", "unscored", "duplicate_group"]

Predict = Callable[[Classifier, pa.ChunkedArray], pa.Table]
"""Returns `sha1`, `classes`, `scores` and `novelty` for as many of these pictures as it can."""


@dataclass(frozen=True)
class Side:
    """A version, or a run's candidate."""

    store: Store
    classifier: Classifier
    decision: Decision
    job: Job
    pictures: Dataset | Version
    records: Location
    """The folder with its `predictions.csv`."""
    is_pruned: bool = False

    @classmethod
    def of_version(cls, version: Version) -> Self:
        known = version.classifier, version.decision, version.job, version
        return cls(version.store, *known, version.report.parent, version.is_pruned)

    @classmethod
    def of_candidate(cls, run: Run) -> Self:
        classifier, dataset = Classifier.open(run.output("train")), Dataset.open(run.output("preprocess"))
        decision = metrics_of(run).decision(classifier.classes)
        return cls(run.store, classifier, decision, run.job, dataset, run.output("evaluate"))

    @cached_property
    def manifest(self) -> pa.Table:
        """Has only the columns that are needed of every picture."""
        return self.pictures.manifest(_COLUMNS)

    def answers(
        self, newer: "Side", chosen: np.ndarray, predict: Predict | None
    ) -> tuple[Labels, np.ndarray]:
        """Returns its held-out answer, or null, for each picture of `newer`, and which are out of fold.

        Only the `chosen` are sought. An answer is not held out if a relative lay in another fold.
        """
        pictures = newer.manifest
        stored = None if self.is_pruned else self.classifier.out_of_fold()
        known = self._worded(SCHEMA.empty_table() if stored is None else stored)
        if len(known):
            known = known.filter(pc.invert(pc.is_in(known["sha1"], self._parted(pictures))))
        is_out_of_fold = np.asarray(pc.is_in(pictures["sha1"], known["sha1"]))
        is_learnt = pc.is_in(
            pictures["sha1"], self.manifest["sha1"].filter(pc.not_equal(self.manifest["split"], "test"))
        )
        is_related = pc.is_in(pictures["duplicate_group"], pictures["duplicate_group"].filter(is_learnt))
        unseen = newer.pictures.manifest(
            ["sha1", "fingerprint"], chosen & ~is_out_of_fold & ~np.asarray(is_related)
        )
        unseen = unseen["sha1"].filter(~seen_by(self.classifier, unseen))
        sources = [self._cached, self._on_its_test_split]
        if predict and not self.is_pruned:
            sources.append(lambda sha1s: self._worded(predict(self.classifier, sha1s)))
        for source in sources:
            if len(lacking := unseen.filter(pc.invert(pc.is_in(unseen, known["sha1"])))):
                known = pa.concat_tables([known, source(lacking)])
        return known["answer"].take(pc.index_in(pictures["sha1"], known["sha1"])), is_out_of_fold

    def _parted(self, groups: pa.Table) -> pa.ChunkedArray:
        rows, is_parted = regrouped(self.manifest, groups)
        return rows["sha1"].filter(is_parted)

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
        rows = self.pictures.manifest(["key", "sha1"], np.asarray(pc.is_in(self.manifest["sha1"], sha1s)))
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
    chosen = _comparable(newer.manifest, then, unshared, labelling)
    chosen &= older.classifier.task == newer.classifier.task
    (old, old_folds), (new, new_folds) = (side.answers(newer, chosen, predict) for side in (older, newer))
    before, after = [labelling.renamed(old, names), new][::step]
    is_compared = chosen & np.asarray(pc.and_(before.is_valid(), after.is_valid()))
    differs = is_compared & np.asarray(pc.not_equal(before, after).fill_null(False))
    changed = newer.pictures.manifest(["key", "label", "sha1", "page"], differs).select(
        ["key", "label", "sha1", "page"]
    )
    changed = changed.set_column(0, "key", public_keys(changed["key"]))
    for name, values in {
        "before": before,
        "after": after,
        "out_of_fold": pa.array(old_folds | new_folds),
    }.items():
        changed = changed.append_column(name, values.filter(differs))
    changed = changed.sort_by([("out_of_fold", "ascending"), ("key", "ascending")])
    was_right, is_right = (
        _right(changed["label"], changed[each], unshared, labelling) for each in ("before", "after")
    )
    first, second = [older, newer][::step]
    later = renamed(
        with_old_identities(second.pictures, first.pictures), names if backwards else {}, labelling
    )
    counts = {"before": len(first.manifest), "after": len(second.manifest)}
    return Diff(
        fixed=changed.filter(is_right & ~was_right).to_pylist(),
        broken=changed.filter(was_right & ~is_right).to_pylist(),
        compared=int(is_compared.sum()),
        settings=changed_settings(first.job, second.job),
        data={"pictures": counts}
        | _changed_data(newer.manifest if backwards else then, later, *classes[::step])
        | {"classes_renamed": {new: old for old, new in names.items()} if backwards else dict(names)},
    )


def _comparable(
    now: pa.Table, then: pa.Table, unshared: Mapping[str, None], labelling: Labelling
) -> np.ndarray:
    """Flags, once each, the pictures that have one label in both: a model is always right by its own word."""
    rows = renamed(
        pa.concat_tables(each.select(["sha1", "label"]) for each in (now, then)), unshared, labelling
    )
    picture, label = (pc.index_in(each, each).to_numpy() for each in rows.columns)
    counts = pc.and_(rows["label"][: len(now)].is_valid(), now["unscored"].is_null())
    agreed = np.flatnonzero(np.asarray(counts) & ~differs_within(picture, label)[: len(now)])
    chosen = np.zeros(len(now), bool)
    chosen[agreed[np.unique(picture[agreed], return_index=True)[1]]] = True
    return chosen


def _right(labels: Labels, answers: Labels, unshared: Mapping[str, None], labelling: Labelling) -> np.ndarray:
    """Of several labels, those that a picture leaves unknown or that only one model has do not count."""

    def is_right(label: str, answer: str) -> bool:
        wanted, unknown = labelling.choices(label)
        return not (set(labelling.choices(answer).present) ^ set(wanted)).difference(unknown, unshared)

    return np.fromiter(map(is_right, labels.to_pylist(), answers.to_pylist()), bool, len(labels))


def _changed_data(before: pa.Table, after: pa.Table, had: set[str], has: set[str]) -> Json:
    """Counts pictures by their content, so a moved or resized file is no change."""
    rows = pa.concat_tables(each.select(["sha1", "label"]) for each in (before, after))
    picture, label = (pc.index_in(each, each).to_numpy().astype(np.int64) for each in rows.columns)
    (then, now), (pairs_then, pairs_now) = (
        np.split(each, [len(before)]) for each in (picture, picture * len(rows) + label)
    )
    relabelled = now[~np.isin(pairs_now, pairs_then)]
    return {
        "added": len(np.setdiff1d(now, then)),
        "removed": len(np.setdiff1d(then, now)),
        "relabelled": len(np.intersect1d(relabelled, then)),
        "classes_added": sorted(has - had),
        "classes_removed": sorted(had - has),
    }
