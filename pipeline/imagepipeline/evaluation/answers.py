"""What a model said about labelled pictures, as arrays."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Answers:
    classes: tuple[str, ...]
    truth: np.ndarray
    """Each picture's label, as a position in `classes`."""
    ranked: np.ndarray
    """A row for each picture: the model's likeliest classes, best first."""
    scores: np.ndarray
    """Their probabilities. Zero throughout where the model gave no number."""

    @classmethod
    def of(cls, classes: Sequence[str], rows: pa.Table) -> Answers:
        """Reads rows with a `label` that is among the classes, and predicted `classes` and `scores`."""
        truth = pc.index_in(rows["label"], pa.array(classes, pa.string())).to_numpy()
        shape = (len(rows), -1) if len(rows) else (0, 1)
        ranked, scores = (
            pc.list_flatten(rows[name]).to_numpy().reshape(shape) for name in ("classes", "scores")
        )
        finite = np.isfinite(scores).all(axis=1, keepdims=True)
        return cls(tuple(classes), truth, ranked, np.where(finite, scores, 0))

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, chosen: np.ndarray) -> Answers:
        return Answers(self.classes, self.truth[chosen], self.ranked[chosen], self.scores[chosen])

    @property
    def predicted(self) -> np.ndarray:
        return self.ranked[:, 0]

    @property
    def confidence(self) -> np.ndarray:
        return self.scores[:, 0]

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.truth

    def score_of(self, index: int | np.ndarray) -> np.ndarray:
        """The probability of one class, or of one for each picture. Zero if not among the likeliest."""
        return (self.scores * (self.ranked == np.reshape(index, (-1, 1)))).sum(axis=1)

    def right_among(self, labels: Collection[str]) -> np.ndarray:
        """Whether each picture would be right if the model could choose only from these classes."""
        allowed = np.array([label in labels for label in self.classes])[self.ranked]
        return self.ranked[np.arange(len(self)), allowed.argmax(axis=1)] == self.truth


def joined(pictures: pa.Table, predictions: pa.Table) -> pa.Table:
    """The pictures beside their predictions, which come in the same order. Unreadable ones drop out."""
    for name in ("classes", "scores"):
        pictures = pictures.append_column(name, predictions[name])
    return pictures.filter(pc.is_null(predictions["error"]))
