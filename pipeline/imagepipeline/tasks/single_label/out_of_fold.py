"""For each picture, the likeliest class that is not its label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.metrics import Difference
from imagepipeline.tasks.out_of_fold import SUSPECT_COLUMNS, OutOfFoldPredictions, Suggestions
from imagepipeline.tasks.probe import FOLDS_LEARNT_FROM, Batches, out_of_fold_logits, whitened
from imagepipeline.tasks.single_label.comparison import paired_difference
from imagepipeline.tasks.single_label.predictions import SingleLabelPredictions

_TINY = 1e-12
_MUTUAL_SHARE, _MUTUAL_PICTURES = 0.2, 3
"""Two classes may be one if each is taken for the other this often."""


@dataclass(frozen=True)
class SingleLabelOutOfFold(OutOfFoldPredictions):
    pictures: pa.Table
    classes: Sequence[str]
    truth: np.ndarray
    others: np.ndarray
    odds: np.ndarray

    @classmethod
    def from_features(
        cls, pictures: pa.Table, classes: Sequence[str], batches: Batches, folds: np.ndarray
    ) -> Self:
        truth = pc.index_in(pictures["label"], pa.array(classes)).to_numpy()
        return cls(pictures, classes, truth, *out_of_fold_odds(batches, truth, folds, len(classes)))

    @classmethod
    def from_predictions(cls, rows: pa.Table, classes: Sequence[str]) -> Self:
        predictions = SingleLabelPredictions.tuned(classes, rows)
        odds = np.log((predictions.confidence + _TINY) / (predictions.score_of(predictions.truth) + _TINY))
        return cls(rows, classes, predictions.truth, predictions.predicted, odds[None])

    @staticmethod
    def suggest(classes: Sequence[str], ranked: np.ndarray, scores: np.ndarray) -> Suggestions:
        return Suggestions([classes[at] for at in ranked[:, 0].tolist()], scores[:, 0], doubt(scores))

    def suspects(self) -> pa.Table:
        odds = self.odds[-1]
        doubted = np.flatnonzero(odds > 0)
        order = doubted[np.argsort(-odds[doubted], kind="stable")]
        chosen = self.pictures.select(SUSPECT_COLUMNS).take(order)
        chosen = chosen.add_column(2, "suggested", pa.array(self.classes).take(self.others[order]))
        return chosen.add_column(3, "log_odds", pa.array(odds[order].astype(float).round(2)))

    def recalls(self) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount(self.truth, minlength=len(self.classes))
        hits = [np.bincount(self.truth, right, len(counts)) for right in self.odds <= 0]
        return counts, np.array(hits) / np.maximum(counts, 1)

    def gain(self, row: int, earlier: int) -> Difference | None:
        return paired_difference(self.truth, self.odds[row] <= 0, self.odds[earlier] <= 0)

    def confused_pairs(self) -> dict[tuple[int, int], float]:
        counts, doubted = np.bincount(self.truth), self.odds[-1] > 0
        cells, sizes = np.unique(np.stack([self.truth, self.others])[:, doubted], axis=1, return_counts=True)
        return {
            (one, other): size / counts[one]
            for (one, other), size in zip(cells.T.tolist(), sizes.tolist(), strict=True)
            if size >= max(_MUTUAL_PICTURES, _MUTUAL_SHARE * counts[one])
        }


def doubt(scores: np.ndarray) -> np.ndarray:
    """Returns 1 minus the margin between the two best classes of each row, as in margin sampling."""
    second, best = np.sort(scores, axis=1)[:, -2:].T
    return 1 - (best.astype(np.float64) - second)


def out_of_fold_odds(
    batches: Batches, truth: np.ndarray, folds: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each picture, the likeliest other class, and its log odds against the picture's label.

    The odds have a row for each of `FOLDS_LEARNT_FROM`, and the class goes with the last. They are NaN
    where the model had no picture with that label.
    """
    from scipy.sparse import csr_array

    groups = csr_array((np.ones(len(truth)), (np.arange(len(truth)), truth)), (len(truth), classes))
    others, odds = np.zeros(len(truth), int), np.full((len(FOLDS_LEARNT_FROM), len(truth)), np.nan)
    for row, positions, all_logits in out_of_fold_logits(batches, groups, folds, _fit):
        is_learnt = np.isfinite(all_logits[np.arange(len(positions)), truth[positions]])
        rows, logits = positions[is_learnt], all_logits[is_learnt]
        own = np.arange(len(rows)), truth[rows]
        logits -= logits[own][:, None]
        logits[own] = -np.inf
        others[rows], odds[row, rows] = logits.argmax(axis=1), logits.max(axis=1)
    return others, odds


def _fit(products: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits linear discriminant analysis from sufficient statistics, and returns its weights and biases."""
    means = sums / np.maximum(counts, 1)[:, None]
    weights = whitened(products - means.T @ sums, counts.sum(), means)
    priors = np.where(counts > 0, np.log(np.maximum(counts, 1)), -np.inf)
    return weights.astype(np.float32), priors - (means.T * weights).sum(axis=0) / 2
