"""What a model said about labelled pictures, as arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.metrics import Threshold


@dataclass(frozen=True)
class Answers:
    classes: tuple[str, ...]
    truth: np.ndarray
    """Each picture's label, as a position in `classes`."""
    ranked: np.ndarray
    """A row for each picture: the model's likeliest classes, best first."""
    scores: np.ndarray
    """Their probabilities. Zero throughout where the model gave no number."""
    threshold: Threshold | None = None
    """The one that ships with the model. Below it the answer is no class, and so is never right."""

    @classmethod
    def of(cls, classes: Sequence[str], rows: pa.Table, threshold: Threshold | None = None) -> Answers:
        """Reads rows with a `label` that is among the classes, and predicted `classes` and `scores`."""
        truth = pc.index_in(rows["label"], pa.array(classes, pa.string())).to_numpy()
        shape = (len(rows), -1) if len(rows) else (0, 1)
        ranked, scores = (
            pc.list_flatten(rows[name]).to_numpy().reshape(shape) for name in ("classes", "scores")
        )
        finite = np.isfinite(scores).all(axis=1, keepdims=True)
        return cls(tuple(classes), truth, ranked, np.where(finite, scores, 0), threshold)

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, chosen: np.ndarray) -> Answers:
        return replace(self, truth=self.truth[chosen], ranked=self.ranked[chosen], scores=self.scores[chosen])

    @property
    def words(self) -> tuple[str, ...]:
        """All that the model can answer: its classes and, last, a detector's word for being unsure."""
        return (*self.classes, self.threshold.below) if self.threshold else self.classes

    @property
    def likeliest(self) -> np.ndarray:
        return self.ranked[:, 0]

    @property
    def predicted(self) -> np.ndarray:
        """The answer that a user gets for each picture, as a position in `words`."""
        return self._unless_unsure(self.likeliest, self.confidence)

    @property
    def confidence(self) -> np.ndarray:
        return self.scores[:, 0]

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.truth

    def score_of(self, index: int | np.ndarray) -> np.ndarray:
        """The probability of one class, or of one for each picture. Zero if not among the likeliest."""
        return (self.scores * (self.ranked == np.reshape(index, (-1, 1)))).sum(axis=1)

    def right_among(self, names: Mapping[str, str]) -> np.ndarray:
        """Whether each picture would be right if the model could choose only from the classes in `names`.

        Classes that have one name there count as one.
        """
        allowed = np.array([label in names for label in self.classes])[self.ranked]
        chosen = np.arange(len(self)), allowed.argmax(axis=1)
        name_of = np.array([names.get(word) for word in self.words], object)
        return name_of[self._unless_unsure(self.ranked[chosen], self.scores[chosen])] == name_of[self.truth]

    def _unless_unsure(self, chosen: np.ndarray, scores: np.ndarray) -> np.ndarray:
        if not self.threshold:
            return chosen
        is_below = scores.astype(float) < self.threshold.score  # In double precision, as `predict` has it.
        return np.where(
            (chosen == self.classes.index(self.threshold.label)) & is_below, len(self.classes), chosen
        )


def joined(pictures: pa.Table, predictions: pa.Table) -> pa.Table:
    """The pictures beside their predictions, which come in the same order. Unreadable ones drop out."""
    for name in ("classes", "scores"):
        pictures = pictures.append_column(name, predictions[name])
    return pictures.filter(pc.is_null(predictions["error"]))
