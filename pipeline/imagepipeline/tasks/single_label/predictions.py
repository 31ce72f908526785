"""Each picture's likeliest classes, beside its label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.decisions import Decision, Unknown
from imagepipeline.artifacts.metrics import Difference, Scores
from imagepipeline.tasks.curves import calibration_of
from imagepipeline.tasks.predictions import (
    FEW_OF_A_CLASS,
    Detection,
    LabelledPredictions,
    Mistake,
    read_ranked,
)
from imagepipeline.tasks.single_label.comparison import paired_difference
from imagepipeline.tasks.single_label.metrics import measure
from imagepipeline_data.sources.labelling import Labels


@dataclass(frozen=True)
class SingleLabelPredictions(LabelledPredictions):
    decision: Decision
    truth: np.ndarray
    """Each picture's label, as a position in `classes`."""
    ranked: np.ndarray
    """A row for each picture: the model's likeliest classes, best first."""
    scores: np.ndarray
    """Their probabilities."""
    novelty: np.ndarray | None = None

    @classmethod
    def of(cls, decision: Decision, rows: pa.Table) -> Self:
        truth = pc.index_in(rows["label"], pa.array(decision.classes, pa.string())).to_numpy()
        return cls(decision, truth, *read_ranked(rows))

    @classmethod
    def tuned(cls, classes: Sequence[str], validation: pa.Table, unknown: Unknown | None = None) -> Self:
        return cls.of(Decision(tuple(classes), unknown=unknown), validation)

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        novelty = None if self.novelty is None else self.novelty[chosen]
        return type(self)(
            self.decision, self.truth[chosen], self.ranked[chosen], self.scores[chosen], novelty
        )

    @property
    def likeliest(self) -> np.ndarray:
        return self.ranked[:, 0]

    @property
    def predicted(self) -> np.ndarray:
        """The answer that a user gets for each picture, as a position in the decision's `output_labels`."""
        return self.decision.label_indices(self.likeliest, self.confidence, self.novelty)

    @property
    def confidence(self) -> np.ndarray:
        return self.scores[:, 0]

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.truth

    def score_of(self, index: int | np.ndarray) -> np.ndarray:
        """The probability of one class, or of one for each picture. Zero if not among the likeliest."""
        return (self.scores * (self.ranked == np.reshape(index, (-1, 1)))).sum(axis=1)

    def measure(self) -> Scores:
        if not len(self):
            return Scores(pictures=0, not_finite=0)
        rest = {
            "not_finite": int((self.confidence == 0).sum()),
            "calibration": calibration_of(self.confidence, self.likeliest == self.truth),
        }
        return measure(self.decision.output_labels, self.truth, self.predicted, self.score_of).model_copy(
            update=rest
        )

    def recall_counts(self) -> tuple[np.ndarray, np.ndarray]:
        classes = len(self.decision.classes)
        return np.bincount(self.truth, minlength=classes), np.bincount(self.truth, self.right, classes)

    def detection(self, label: str) -> Detection:
        at = self.decision.classes.index(label)
        unlimited = replace(self, decision=replace(self.decision, threshold=None))
        return Detection(self.truth == at, self.score_of(at), unlimited.predicted == at)

    def without_abstention(self) -> Self:
        return replace(self, decision=Decision(self.decision.classes))

    def errors(self, columns: np.ndarray) -> np.ndarray:
        """The model chooses among those classes only."""
        chosen = np.arange(len(self)), (columns[self.ranked] >= 0).argmax(axis=1)
        answers = self.decision.label_indices(self.ranked[chosen], self.scores[chosen], self.novelty)
        is_right = np.append(columns, [-1, -1])[answers] == columns[self.truth]  # Unsure and unknown follow.
        return ~is_right * _balancing(columns[self.truth])

    def squared_errors(self, columns: np.ndarray, sharpness: float) -> np.ndarray:
        named, truth = columns[self.ranked], columns[self.truth]
        shares = np.where(named >= 0, self.scores.astype(float) ** sharpness, 0)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)

        def share_of(column: np.ndarray) -> np.ndarray:
            return (shares * (named == column[:, None])).sum(axis=1)

        squares = sum(share * share_of(column) for share, column in zip(shares.T, named.T, strict=True))
        return (1 - 2 * share_of(truth) + squares) * _balancing(truth)

    def per_picture_results(self) -> pa.Array:
        return pa.array(self.right, pa.bool_())

    @staticmethod
    def paired_difference(labels: Labels, ours: Labels, theirs: Labels) -> Difference | None:
        truth = pc.index_in(labels, pc.unique(labels)).to_numpy()
        return paired_difference(truth, np.asarray(ours), np.asarray(theirs))

    @staticmethod
    def scores_of_results(labels: Labels, results: Labels) -> dict[str, float]:
        found = SingleLabelPredictions.paired_difference(labels, results, results)
        return {"balanced_accuracy": found.candidate} if found else {}

    def mistakes(self, count: int) -> list[Mistake]:
        """The pictures that a detector was unsure of come last."""
        wrong, predicted, words = np.flatnonzero(~self.right), self.predicted, self.decision.output_labels
        sureness = self.confidence - (predicted != self.likeliest)
        worst = wrong[np.argsort(-sureness[wrong], kind="stable")[:count]]
        likeliest, confidence = self.likeliest, self.confidence
        return [
            Mistake(at, words[predicted[at]], words[likeliest[at]], float(confidence[at]))
            for at in worst.tolist()
        ]

    def sheet(self) -> dict[str, Labels | np.ndarray]:
        return {
            "predicted": pa.array(self.decision.output_labels).take(self.predicted),
            "score": self.confidence.astype(float).round(6),
            "label_score": self.score_of(self.truth).astype(float).round(6),
        }


def _balancing(truth: np.ndarray) -> np.ndarray:
    """Returns weights that add up to 1, and give each class the same total."""
    weights = 1 / np.maximum(np.bincount(truth), FEW_OF_A_CLASS)[truth]
    return weights / weights.sum()
