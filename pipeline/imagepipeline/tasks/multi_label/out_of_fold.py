"""For each label of each picture, the odds that it is wrong, or that it is missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from imagepipeline.artifacts.decisions import in_class_order
from imagepipeline.artifacts.metrics import Difference
from imagepipeline.tasks.multi_label.learning import UNKNOWN, Sigmoids, cells_of
from imagepipeline.tasks.multi_label.metrics import best_thresholds, paired_difference
from imagepipeline.tasks.multi_label.predictions import MultiLabelPredictions, texts_of
from imagepipeline.tasks.out_of_fold import SUSPECT_COLUMNS, OutOfFoldPredictions, Suggestions
from imagepipeline.tasks.probe import FOLDS_LEARNT_FROM, Batches, out_of_fold_logits, whitened
from imagepipeline_data.sources.labelling import SEPARATOR, SEVERAL_LABELS, Choices

_APART = 8.0
"""How far a label's mean logit lies from that of the other pictures, before calibration."""
_CALIBRATING = 4096
_TOGETHER_SHARE, _TOGETHER_PICTURES = 0.9, 5
"""Two labels may be one if each comes with the other this often."""


@dataclass(frozen=True)
class MultiLabelOutOfFold(OutOfFoldPredictions):
    pictures: pa.Table
    classes: Sequence[str]
    targets: np.ndarray
    odds: np.ndarray
    """Has a cell for each label of each picture. It is NaN where there is no label or no prediction."""

    @classmethod
    def from_features(
        cls, pictures: pa.Table, classes: Sequence[str], batches: Batches, folds: np.ndarray
    ) -> Self:
        from scipy.sparse import csr_array

        targets = cells_of(pictures["label"], classes)
        groups = csr_array(np.c_[targets == 1, targets == UNKNOWN, np.ones(len(targets), bool)], dtype=float)
        logits = np.empty((len(FOLDS_LEARNT_FROM), *targets.shape), np.float32)
        for row, positions, found in out_of_fold_logits(batches, groups, folds, _fit):
            logits[row, positions] = found
        for row in logits:
            some = row[:_CALIBRATING]
            known = np.where(np.isnan(some), UNKNOWN, targets[:_CALIBRATING])
            row[:] = Sigmoids().calibrate(known, np.nan_to_num(some))(row)
        return cls(pictures, classes, targets, _against(targets, logits))

    @classmethod
    def from_predictions(cls, rows: pa.Table, classes: Sequence[str]) -> Self:
        from scipy.special import logit

        predictions = MultiLabelPredictions.tuned(classes, rows)
        logits = logit(predictions.probabilities.clip(1e-7, 1 - 1e-7))
        return cls(rows, classes, predictions.targets, _against(predictions.targets, logits[None]))

    @staticmethod
    def suggest(classes: Sequence[str], ranked: np.ndarray, scores: np.ndarray) -> Suggestions:
        """The score is that of the whole set, and the doubt is how many of its labels should be wrong."""
        probabilities = in_class_order(ranked, scores).astype(float)
        sureness = np.maximum(probabilities, 1 - probabilities)
        return Suggestions(
            texts_of(probabilities > 0.5, classes), sureness.prod(axis=1), (1 - sureness).sum(axis=1)
        )

    def suspects(self) -> pa.Table:
        """Missing and wrong labels take turns, since a rare label's odds would put all wrong ones first."""
        odds = np.nan_to_num(self.odds[-1], nan=-1)
        doubted = np.flatnonzero((odds > 0).any(axis=1))
        doubted = doubted[np.argsort(-odds[doubted].max(axis=1), kind="stable")]
        is_wrong = self.targets[doubted, odds[doubted].argmax(axis=1)] == 1
        order = doubted[
            np.argsort(np.where(is_wrong, is_wrong.cumsum(), (~is_wrong).cumsum()), kind="stable")
        ]
        targets, flips, names = self.targets[order], odds[order] > 0, np.array(self.classes, object)
        suggested = [
            SEVERAL_LABELS.read(
                Choices(names[(cells == 1) ^ flip].tolist(), names[cells == UNKNOWN].tolist())
            )
            for cells, flip in zip(targets, flips, strict=True)
        ]
        columns = {"suggested": pa.array(suggested, pa.string())}
        for kind, value in (("missing", 0), ("wrong", 1)):
            texts = texts_of(flips & (targets == value), self.classes)
            columns[kind] = pa.array([text.strip(SEPARATOR) for text in texts], pa.string())
        columns["log_odds"] = pa.array(odds[order].max(axis=1).astype(float).round(2))
        chosen = self.pictures.select(SUSPECT_COLUMNS).take(order)
        for at, (name, column) in enumerate(columns.items(), 2):
            chosen = chosen.add_column(at, name, column)
        return chosen

    def recalls(self) -> tuple[np.ndarray, np.ndarray]:
        has = self.targets == 1
        hits = [(self._present(row) & has).sum(axis=0) for row in range(len(self.odds))]
        return has.sum(axis=0), np.array(hits) / np.maximum(has.sum(axis=0), 1)

    def gain(self, row: int, earlier: int) -> Difference | None:
        return paired_difference(self.targets, self._present(row), self._present(earlier))

    def confused_pairs(self) -> dict[tuple[int, int], float]:
        has = (self.targets == 1).astype(np.float32)
        both = (has.T @ has).astype(float)
        shares = both / np.maximum(both.diagonal(), 1)[:, None]
        pairs = np.argwhere((shares >= _TOGETHER_SHARE) & (both >= _TOGETHER_PICTURES)).tolist()
        return {(one, other): float(shares[one, other]) for one, other in pairs}

    def _present(self, row: int) -> np.ndarray:
        probabilities = np.nan_to_num(Sigmoids().probabilities(_against(self.targets, self.odds[row])))
        return probabilities >= best_thresholds(self.targets, probabilities)


def _against(targets: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Turns logits into odds against the targets, and back."""
    return logits * np.array([1, -1, np.nan], np.float32)[targets]


def _fit(products: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits a linear discriminant for each label.

    The groups are each label's pictures, those of which it is unknown, and all pictures.
    """
    sizes = _inside_and_outside(counts)
    inside, outside = _inside_and_outside(sums) / np.maximum(sizes, 1)[..., None]
    scatter = products - np.outer(sums[-1], sums[-1]) / max(counts[-1], 1)
    weights = whitened(scatter, counts[-1], inside - outside)
    weights *= _APART / np.maximum(((inside - outside).T * weights).sum(axis=0), 1e-12)
    bias = -((inside + outside).T * weights).sum(axis=0) / 2
    return weights.astype(np.float32), np.where(sizes.min(axis=0) > 0, bias, np.nan)


def _inside_and_outside(totals: np.ndarray) -> np.ndarray:
    inside, unknown = np.split(totals[:-1], 2)
    return np.stack([inside, totals[-1] - inside - unknown])
