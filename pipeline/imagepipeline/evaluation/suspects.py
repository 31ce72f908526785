"""The pictures most likely mislabelled, by the word of models that never trained on them.

The test split is never searched: dropping what a model gets wrong there would only flatter its score.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.runs import Run
from imagepipeline.evaluation.answers import Answers
from imagepipeline.evaluation.probe import FOLDS, out_of_fold_odds
from imagepipeline_data.cache import Cache

_BATCH_BYTES = 8 << 20
_TINY = 1e-12


@dataclass(frozen=True)
class Opinions:
    pictures: pa.Table
    classes: Sequence[str]
    truth: np.ndarray
    others: np.ndarray
    """For each picture, the likeliest class that is not its label."""
    odds: np.ndarray
    """That class's log odds against the label, in the last row. Earlier rows are by fewer labels."""

    @property
    def right(self) -> np.ndarray:
        return self.odds <= 0

    def suspects(self) -> pa.Table:
        odds = self.odds[-1]
        doubted = np.flatnonzero(odds > 0)
        order = doubted[np.argsort(-odds[doubted], kind="stable")]
        chosen = self.pictures.select(["key", "label", "split", "page", "sha1"]).take(order)
        chosen = chosen.add_column(2, "suggested", pa.array(self.classes).take(self.others[order]))
        return chosen.add_column(3, "log_odds", pa.array(odds[order].astype(float).round(2)))


def from_features(pictures: pa.Table, classes: Sequence[str], cache: Cache, found: pa.Table) -> Opinions:
    """`found` has each picture's row in the feature cache's index."""
    order = pc.sort_indices(found, [("segment", "ascending"), ("offset", "ascending")]).to_numpy()
    step = max(_BATCH_BYTES // found["length"][0].as_py(), 1)

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(order), step):
            positions = order[start : start + step]
            values = b"".join(cache.read(found.take(positions)))
            yield positions, np.frombuffer(values, np.float32).reshape(len(positions), -1)

    # Copies share a fold, or one would vouch for the other's wrong label.
    groups = pc.coalesce(pictures["duplicate_group"], pictures["sha1"])
    folds = np.fromiter((zlib.crc32(group.as_py().encode()) % FOLDS for group in groups), int)
    truth = pc.index_in(pictures["label"], pa.array(classes)).to_numpy()
    return Opinions(pictures, classes, truth, *out_of_fold_odds(batches, truth, folds, len(classes)))


def from_predictions(rows: pa.Table, classes: Sequence[str]) -> Opinions:
    """Goes by the `classes` and `scores` of a model that did not train on the pictures."""
    answers = Answers.of(classes, rows)
    odds = np.log((answers.confidence + _TINY) / (answers.score_of(answers.truth) + _TINY))
    return Opinions(rows, classes, answers.truth, answers.predicted, odds[None])


def with_earlier_rounds(suspects: pa.Table, run: Run) -> pa.Table:
    """Appends what the job already corrects or excludes, so that the list can replace the one before it."""
    listed, rows = set(suspects["key"].to_pylist()), []
    for row in run.corrected():
        if row["key"] not in listed:
            label = run.job.source.rename.get(row["label"], row["label"])
            rows.append({"key": row["key"], "label": label, "suggested": label, "split": "earlier round"})
    return pa.concat_tables([suspects, pa.Table.from_pylist(rows, suspects.schema)])
