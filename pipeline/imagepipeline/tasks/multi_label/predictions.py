"""Each picture's probability for every label, beside the labels that it has."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.decisions import Decision, LabelDecision, Unknown, in_class_order
from imagepipeline.artifacts.metrics import Difference, Scores
from imagepipeline.tasks.intervals import proportion
from imagepipeline.tasks.multi_label import metrics
from imagepipeline.tasks.multi_label.learning import UNKNOWN, cells_of
from imagepipeline.tasks.predictions import (
    FEW_OF_A_CLASS,
    Detection,
    LabelledPredictions,
    Mistake,
    read_ranked,
)
from imagepipeline_data.sources.labelling import SEPARATOR, SEVERAL_LABELS, Labels


@dataclass(frozen=True)
class MultiLabelPredictions(LabelledPredictions):
    decision: LabelDecision
    targets: np.ndarray
    probabilities: np.ndarray
    novelty: np.ndarray | None = None

    @classmethod
    def of(cls, decision: Decision, rows: pa.Table) -> Self:
        assert isinstance(decision, LabelDecision)
        ranked, scores, novelty = read_ranked(rows)
        targets = cells_of(rows["label"], decision.classes)
        return cls(decision, targets, in_class_order(ranked, scores).reshape(targets.shape), novelty)

    @classmethod
    def tuned(cls, classes: Sequence[str], validation: pa.Table, unknown: Unknown | None = None) -> Self:
        predictions = cls.of(LabelDecision(tuple(classes), unknown=unknown), validation)
        thresholds = metrics.best_thresholds(predictions.targets, predictions.probabilities)
        return replace(predictions, decision=replace(predictions.decision, cuts=thresholds))

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        novelty = None if self.novelty is None else self.novelty[chosen]
        return type(self)(self.decision, self.targets[chosen], self.probabilities[chosen], novelty)

    @property
    def present(self) -> np.ndarray:
        """The labels that a user gets."""
        return self.decision.decide(self.probabilities, self.novelty)["present"]

    @property
    def _errors(self) -> np.ndarray:
        return (self.targets != UNKNOWN) & (self.targets != self.present)

    @property
    def _is_familiar(self) -> np.ndarray:
        return ~self.decision.is_unknown(self.novelty) & np.ones(len(self), bool)

    @property
    def right(self) -> np.ndarray:
        return ~self._errors.any(axis=1) & self._is_familiar

    def measure(self) -> Scores:
        told = self[(self.targets != UNKNOWN).any(axis=1)]
        scores = metrics.measure(self.decision.classes, told.targets, told.present, told.probabilities)
        rest = {
            "accuracy": proportion(told.right.sum(), len(told)),
            "not_finite": int((~self.probabilities.any(axis=1)).sum()),
        }
        return scores.model_copy(update=rest)

    def recall_counts(self) -> tuple[np.ndarray, np.ndarray]:
        has = self.targets == 1
        return has.sum(axis=0), (has & self.present).sum(axis=0)

    def detection(self, label: str) -> Detection:
        at = self.decision.classes.index(label)
        told = self[self.targets[:, at] != UNKNOWN]
        return Detection(told.targets[:, at] == 1, told.probabilities[:, at], told._is_familiar)

    def without_abstention(self) -> Self:
        cuts = metrics.best_thresholds(self.targets, self.probabilities)
        return replace(self, decision=replace(self.decision, unknown=None, cuts=cuts))

    def errors(self, columns: np.ndarray) -> np.ndarray:
        """Labels that count as one are given if any of them is."""
        targets, weights = self._balanced_targets(columns)
        scores = metrics.f1(targets, _merged(self.present, columns))
        influence = scores.jackknife_influence @ weights
        return (1 - scores.values) @ weights / len(self) - (influence - influence.mean())

    def squared_errors(self, columns: np.ndarray, sharpness: float) -> np.ndarray:
        """Each label's is divided by its pictures, as F1 divides its mistakes."""
        targets, weights = self._balanced_targets(columns)
        likeliest = _merged(self.probabilities, columns)
        odds_for, odds_against = likeliest**sharpness, (1 - likeliest) ** sharpness
        squares = np.square(odds_for / (odds_for + odds_against) - targets) * (targets != UNKNOWN)
        return squares @ (weights / np.maximum((targets == 1).sum(axis=0), 1))

    def _balanced_targets(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the targets, and a weight for each label. The weights add up to 1."""
        has = _merged(self.targets == 1, columns)
        targets = np.where(has, 1, np.where(_merged(self.targets == UNKNOWN, columns), UNKNOWN, 0))
        weights = np.minimum(has.sum(axis=0), FEW_OF_A_CLASS)
        return targets.astype(np.int8), weights / max(weights.sum(), 1)

    def per_picture_results(self) -> pa.Array:
        return pa.array(texts_of(self.present, self.decision.classes), pa.string())

    @staticmethod
    def paired_difference(labels: Labels, ours: Labels, theirs: Labels) -> Difference | None:
        return metrics.paired_difference(*_read_results(labels, ours, theirs))

    @staticmethod
    def scores_of_results(labels: Labels, results: Labels) -> dict[str, float]:
        targets, present = _read_results(labels, results)
        scores = {"f1": metrics.f1, "balanced_accuracy": metrics.balanced_accuracies}
        return {name: float(score(targets, present).values.mean()) for name, score in scores.items()}

    def mistakes(self, count: int) -> list[Mistake]:
        """Each is about the label that the model got most wrong."""
        sureness = np.where(self._errors, np.abs(self.targets - self.probabilities), 0)
        wrong = np.flatnonzero(~self.right)
        worst = wrong[np.argsort(-sureness[wrong].max(axis=1), kind="stable")[:count]]
        labels = sureness[worst].argmax(axis=1)
        about, scores = [self.decision.classes[at] for at in labels], self.probabilities[worst, labels]
        return list(map(Mistake, worst.tolist(), self[worst]._said(), about, scores.tolist()))

    def sheet(self) -> dict[str, Labels | np.ndarray]:
        probabilities = self.probabilities.astype(float).round(6).T
        scores = {
            f"score:{label}": each for label, each in zip(self.decision.classes, probabilities, strict=True)
        }
        return {"predicted": pa.array(self._said(), pa.string()), **scores}

    def _said(self) -> list[str]:
        texts = zip(texts_of(self.present, self.decision.classes), self._is_familiar, strict=True)
        return [text if is_familiar else self.decision.output_labels[-1] for text, is_familiar in texts]


def _merged(cells: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Returns a column for each number from 0 in `columns`, with the highest of the cells that have it."""
    order = np.argsort(columns, kind="stable")
    starts = np.searchsorted(columns[order], np.arange(columns.max() + 1))
    return np.maximum.reduceat(cells[:, order], starts, axis=1)


def texts_of(flags: np.ndarray, classes: Sequence[str]) -> list[str]:
    """Returns each row's labels as a manifest writes them."""
    return [SEPARATOR.join(sorted(itertools.compress(classes, row))) or SEPARATOR for row in flags.tolist()]


def _read_results(labels: Labels, *results: Labels) -> list[np.ndarray]:
    classes = pc.unique(SEVERAL_LABELS.members(labels).names).to_pylist()
    return [cells_of(labels, classes), *(cells_of(each, classes) == 1 for each in results)]
