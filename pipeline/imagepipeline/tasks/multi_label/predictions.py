"""Each picture's probability for every label, beside the labels that it has."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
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
from imagepipeline.tasks.predictions import Detection, LabelledPredictions, Mistake, read_ranked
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

    def detection(self, label: str) -> Detection:
        at = self.decision.classes.index(label)
        told = self[self.targets[:, at] != UNKNOWN]
        return Detection(told.targets[:, at] == 1, told.probabilities[:, at], told._is_familiar)

    def without_abstention(self) -> Self:
        return replace(self, decision=replace(self.decision, unknown=None))

    def against(self, theirs: Self, names: Mapping[str, str]) -> Difference | None:
        """Labels that have been merged count as given if any of them is."""
        renamed = np.array([names[label] for label in theirs.decision.classes])
        becomes = renamed[:, None] == np.array(self.decision.classes)
        shared, given = becomes.any(axis=0), theirs.present.astype(np.float32) @ becomes > 0
        return metrics.paired_difference(self.targets[:, shared], self.present[:, shared], given[:, shared])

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
        """The score is how sure the model was of the label that it got most wrong."""
        sureness = np.where(self._errors, np.abs(self.targets - self.probabilities), 0).max(axis=1)
        wrong = np.flatnonzero(~self.right)
        worst = wrong[np.argsort(-sureness[wrong], kind="stable")[:count]]
        return list(map(Mistake, worst.tolist(), self[worst]._said(), sureness[worst].tolist()))

    def sheet(self) -> dict[str, Labels | np.ndarray]:
        probabilities = self.probabilities.astype(float).round(6).T
        scores = {
            f"score:{label}": each for label, each in zip(self.decision.classes, probabilities, strict=True)
        }
        return {"predicted": pa.array(self._said(), pa.string()), **scores}

    def _said(self) -> list[str]:
        texts = zip(texts_of(self.present, self.decision.classes), self._is_familiar, strict=True)
        return [text if is_familiar else self.decision.output_labels[-1] for text, is_familiar in texts]


def texts_of(flags: np.ndarray, classes: Sequence[str]) -> list[str]:
    """Returns each row's labels as a manifest writes them."""
    return [SEPARATOR.join(sorted(itertools.compress(classes, row))) or SEPARATOR for row in flags.tolist()]


def _read_results(labels: Labels, *results: Labels) -> list[np.ndarray]:
    classes = pc.unique(SEVERAL_LABELS.members(labels).names).to_pylist()
    return [cells_of(labels, classes), *(cells_of(each, classes) == 1 for each in results)]
