"""Retrains, compares and screens on a real set's features: the product's own code, without its stages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import imagepipeline
from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.conversions import backbone_key_of
from imagepipeline.artifacts.decisions import Decision
from imagepipeline.artifacts.metrics import Comparison
from imagepipeline.artifacts.novelty import Novelty
from imagepipeline.artifacts.runs import Run
from imagepipeline.gate.comparison import compare, labelled_alike
from imagepipeline.model.head import LinearHead
from imagepipeline.spec import parse_job
from imagepipeline.tasks import task_of
from imagepipeline.tasks.learning import Calibrator
from imagepipeline.training.examples import Examples
from imagepipeline.training.held_out import prediction_table, tune
from imagepipeline.training.solving import Solution, solve
from imagepipeline_data.dataset import Dataset

_JOB = parse_job({"name": "pool", "source": {"folder": "."}})


class _InMemory(NamedTuple):
    examples: Examples
    features: np.ndarray
    window_size: int = 1 << 30

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.features[rows]


@dataclass(frozen=True)
class Pool:
    """Distinct pictures. A model's dataset is an array of positions among them."""

    sha1s: np.ndarray
    labels: np.ndarray
    features: np.ndarray
    classes: tuple[str, ...]
    task: str = "single_label"

    @classmethod
    def of(cls, photos: Path, store: Path, settings: Sequence[str] = ()) -> Pool:
        run = Run.open(imagepipeline.run(photos, settings, store=store, until="evaluate")["run"])
        dataset, cache = (
            Dataset.open(run.output("preprocess")),
            feature_cache(run.store, backbone_key_of(run)),
        )
        rows = dataset.manifest().filter(pc.field("unscored").is_null()).sort_by("sha1")
        rows = rows.take(pc.index_in(pc.unique(rows["duplicate_group"]), rows["duplicate_group"]))
        features = np.stack(
            [np.frombuffer(each, np.float32) for each in cache.read(cache.find(rows["sha1"]))]
        )
        return cls(rows["sha1"].to_numpy(), rows["label"].to_numpy(), features, tuple(dataset.classes))

    def __len__(self) -> int:
        return len(self.sha1s)

    def examples(self, chosen: np.ndarray) -> Examples:
        task, labels = task_of(self.task), pa.array(self.labels[chosen], pa.string())
        index = pc.index_in(task.labelling.rarest(labels), pa.array(self.classes)).fill_null(
            len(self.classes)
        )
        names = pa.array(self.sha1s[chosen], pa.string())
        rows = {"sha1": names, "duplicate_group": names, "label": labels, "class_index": index}
        rows |= {"weight": np.ones(len(chosen), np.float32), "position": chosen}
        return Examples.of(pa.table(rows), _JOB.train.balance_classes, task.learning, self.classes)

    def solved(self, train: np.ndarray, names: np.ndarray | None = None) -> Solution:
        job, reader = (
            _JOB.model_copy(update={"task": self.task}),
            _InMemory(self.examples(train), self.features[train]),
        )
        return solve(
            job, len(self.classes), reader, np.zeros(len(train), bool), across_folds=True, names=names
        )

    def retrain(self, dataset: np.ndarray, is_test: np.ndarray, *, with_novelty: bool = False) -> Model:
        """`is_test` has a flag for each picture of the pool."""
        train, test = dataset[~is_test[dataset]], dataset[is_test[dataset]]
        task, examples = task_of(self.task), self.examples(train)
        head, _, held_out, _ = self.solved(train)
        if with_novelty:
            calibrator, novelty, rows = tune(self.task, examples, held_out, self._blocks, len(head.mean))
        else:
            calibrator, novelty = task.learning.calibrate(held_out.examples.labels, held_out.logits), None
            zeros = np.zeros(len(held_out.logits))
            rows = prediction_table(self.task, held_out.examples, calibrator(held_out.logits), zeros)
        rows = _labelled(rows, held_out.examples, None)
        model = Model(
            self, head, calibrator, novelty, task.predictions.tuned(self.classes, rows).decision, rows
        )
        return replace(model, held_out=pa.concat_tables([rows, model.predict(test)]) if len(test) else rows)

    def _blocks(self, examples: Examples) -> Iterator[np.ndarray]:
        yield self.features[examples.rows["position"].to_numpy()]


@dataclass(frozen=True)
class Model:
    pool: Pool
    head: LinearHead
    calibrator: Calibrator
    novelty: Novelty | None
    decision: Decision
    held_out: pa.Table
    """Its predictions out of fold, and for its test split."""

    def predict(self, chosen: np.ndarray, pool: Pool | None = None) -> pa.Table:
        """The labels, and with them the features, may be another pool's."""
        pool = pool or self.pool
        examples, features = pool.examples(chosen), pool.features[chosen]
        novelty = self.novelty(features) if self.novelty else np.zeros(len(chosen))
        logits = self.calibrator(self.head.logits(features))
        return _labelled(prediction_table(pool.task, examples, logits, novelty), examples, "")

    def score_on(self, chosen: np.ndarray, true_labels: np.ndarray) -> float:
        rows = self.predict(chosen, replace(self.pool, labels=true_labels))
        predictions = task_of(self.pool.task).predictions.of(self.decision, rows)
        return 1 - predictions.errors(np.arange(len(self.pool.classes))).sum()

    def against(self, version: Model, *, test_split_alone: bool = False) -> Comparison:
        task, classes, rows = task_of(self.pool.task), self.pool.classes, self.held_out
        rows = rows.filter(rows["test_set"].is_valid()) if test_split_alone else rows
        rows = rows.filter(labelled_alike(rows, version.held_out, classes, task.labelling))
        unseen = rows.filter(~pc.field("sha1").isin(version.held_out["sha1"].combine_chunks()))[
            "position"
        ].to_numpy()
        theirs = pa.concat_tables([version.held_out, *([version.predict(unseen)] if len(unseen) else [])])
        theirs = theirs.take(pc.index_in(rows["sha1"], theirs["sha1"]))
        theirs = theirs.append_column("error", pa.nulls(len(theirs), pa.string()))
        names = dict(zip(classes, classes, strict=True))
        return compare(task, rows, self.decision, theirs, version.decision, names)


def _labelled(predictions: pa.Table, examples: Examples, test_set: str | None) -> pa.Table:
    for name in ("label", "duplicate_group", "position"):
        predictions = predictions.append_column(name, examples.rows[name])
    return predictions.append_column("test_set", pa.array([test_set] * len(predictions), pa.string()))
