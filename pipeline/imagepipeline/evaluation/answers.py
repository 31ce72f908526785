"""What a model said about labelled pictures, as arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.decisions import Decision


@dataclass(frozen=True)
class Answers:
    decision: Decision
    """The one that ships with the model. An answer that is no class is never right."""
    truth: np.ndarray
    """Each picture's label, as a position in `classes`."""
    ranked: np.ndarray
    """A row for each picture: the model's likeliest classes, best first."""
    scores: np.ndarray
    """Their probabilities. Zero throughout where the model gave no number."""
    novelty: np.ndarray | None = None

    @classmethod
    def of(cls, model: Decision | Sequence[str], rows: pa.Table) -> Answers:
        """Reads rows with a `label` and predictions. Given only classes, the likeliest is the answer."""
        decision = model if isinstance(model, Decision) else Decision(tuple(model))
        truth = pc.index_in(rows["label"], pa.array(decision.classes, pa.string())).to_numpy()
        shape = (len(rows), -1) if len(rows) else (0, 1)
        ranked, scores = (
            pc.list_flatten(rows[name]).to_numpy().reshape(shape) for name in ("classes", "scores")
        )
        finite = np.isfinite(scores).all(axis=1, keepdims=True)
        novelty = rows["novelty"].to_numpy() if "novelty" in rows.column_names else None
        return cls(decision, truth, ranked, np.where(finite, scores, 0), novelty)

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, chosen: np.ndarray) -> Answers:
        novelty = None if self.novelty is None else self.novelty[chosen]
        return Answers(self.decision, self.truth[chosen], self.ranked[chosen], self.scores[chosen], novelty)

    def deciding(self, **rules: Any) -> Answers:
        """The answers under another `threshold` or `unknown`."""
        return replace(self, decision=replace(self.decision, **rules))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.decision.classes

    @property
    def words(self) -> tuple[str, ...]:
        return self.decision.words

    @property
    def likeliest(self) -> np.ndarray:
        return self.ranked[:, 0]

    @property
    def predicted(self) -> np.ndarray:
        """The answer that a user gets for each picture, as a position in `words`."""
        return self.decision.answers(self.likeliest, self.confidence, self.novelty)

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
        answers = self.decision.answers(self.ranked[chosen], self.scores[chosen], self.novelty)
        return name_of[answers] == name_of[self.truth]


def joined(pictures: pa.Table, predictions: pa.Table) -> pa.Table:
    """The pictures beside their predictions, which come in the same order. Unreadable ones drop out."""
    for name in ("classes", "scores", "novelty"):
        pictures = pictures.append_column(name, predictions[name])
    return pictures.filter(pc.is_null(predictions["error"]))
