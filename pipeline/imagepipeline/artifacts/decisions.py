"""How a model's probabilities and novelty become the labels that a user gets."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from imagepipeline.artifacts.novelty import QUANTILES
from imagepipeline_data.storage.documents import Document

UNSURE, UNKNOWN, NONE = "unsure", "unknown", "none"


class Threshold(Document):
    """A detector names the class `label` only from this `score` up. Other classes are named as usual."""

    label: str
    score: float
    below: str = Field(UNSURE, exclude_if=lambda word: word == UNSURE)
    """The answer below that score. It is never the name of a class."""

    @classmethod
    def among(cls, classes: Collection[str], label: str, score: float) -> Threshold:
        """The likeliest of n classes has 1/n at least, so a lower cut would only mislead."""
        return cls(label=label, score=max(score, 1 / len(classes)), below=_no_class(UNSURE, classes))

    def applies_among(self, classes: Collection[str]) -> bool:
        return self.score > 1 / len(classes)


class Unknown(Document):
    """A picture whose novelty is `above` this gets the `label`, which is never the name of a class."""

    above: float
    label: str

    @classmethod
    def among(cls, classes: Collection[str], above: float) -> Unknown:
        return cls(above=above, label=_no_class(UNKNOWN, classes))

    @property
    def cut(self) -> float:
        """Lies halfway between two values that a novelty can have, so rounding moves none across."""
        return (math.floor(self.above * QUANTILES + 1e-6) + 0.5) / QUANTILES


@dataclass(frozen=True)
class Decision:
    """Names the likeliest class. The rules take TensorFlow's NumPy as `ops`, for the SavedModel."""

    classes: tuple[str, ...]
    threshold: Threshold | None = None
    unknown: Unknown | None = None

    lists: ClassVar[tuple[str, ...]] = ()
    """What `to_columns` gives besides a label and its score."""

    @property
    def key(self) -> object:
        """What stands for the decision in a key."""
        return (self.threshold, self.unknown) if self.unknown else self.threshold

    @property
    def output_labels(self) -> tuple[str, ...]:
        """All that the model can answer: its classes, and then its words for unsure and for unknown."""
        unsure = [self.threshold.below] if self.threshold else []
        return (*self.classes, *unsure, *([self.unknown.label] if self.unknown else []))

    @property
    def thresholds(self) -> dict[str, float] | None:
        """Each label's own, if the model has those."""
        return None

    @property
    def least_score(self) -> float:
        """No threshold up to this one changes an answer."""
        return 1 / len(self.classes)

    def with_threshold(self, label: str, score: float) -> Self:
        return replace(self, threshold=Threshold.among(self.classes, label, score))

    def threshold_of(self, label: str) -> float:
        return self.threshold.score if self.threshold and self.threshold.label == label else self.least_score

    def is_unknown(self, novelty: Any) -> Any:
        return novelty > self.unknown.cut if self.unknown and novelty is not None else np.False_

    def label_indices(self, chosen: Any, scores: Any, novelty: Any, ops: Any = np) -> Any:
        """Maps each picture's likeliest class and its probability to a position in `output_labels`."""
        if self.threshold:
            is_below = ops.asarray(scores, "float64") < self.threshold.score
            is_unsure = is_below & (chosen == self.classes.index(self.threshold.label))
            chosen = ops.where(is_unsure, len(self.classes), chosen)
        return ops.where(self.is_unknown(novelty), len(self.output_labels) - 1, chosen)

    def decide(self, probabilities: Any, novelty: Any, ops: Any = np) -> dict[str, Any]:
        """Returns each picture's `label`, as a position in `output_labels`, and its `score`."""
        score = ops.max(probabilities, axis=1)
        return {
            "label": self.label_indices(ops.argmax(probabilities, axis=1), score, novelty, ops),
            "score": score,
        }

    def to_columns(
        self, ranked: np.ndarray, scores: np.ndarray, novelty: np.ndarray | None
    ) -> dict[str, list[Any]]:
        """Takes each picture's classes and probabilities, best first, and gives columns of plain values."""
        label_indices = self.label_indices(ranked[:, 0], scores[:, 0], novelty)
        return {
            "label": np.array(self.output_labels, object)[label_indices].tolist(),
            "score": scores[:, 0].tolist(),
        }

    @staticmethod
    def stored(
        classes: Sequence[str],
        threshold: Threshold | None,
        unknown: Unknown | None,
        thresholds: Mapping[str, float] | None,
    ) -> Decision:
        """Format 1 stored thresholds that never apply, and called a class's answer unsure."""
        if thresholds:
            return LabelDecision(tuple(classes), None, unknown, tuple(thresholds[label] for label in classes))
        cut = threshold and Threshold.among(classes, threshold.label, threshold.score)
        return Decision(tuple(classes), cut, unknown)


@dataclass(frozen=True)
class LabelDecision(Decision):
    """Gives every label that reaches its own threshold. `label` is the likeliest of them, or `none`."""

    cuts: tuple[float, ...] = ()
    """The thresholds, in the order of the classes."""

    lists: ClassVar[tuple[str, ...]] = ("labels", "scores")

    @property
    def key(self) -> object:
        return self.cuts, self.unknown

    @property
    def output_labels(self) -> tuple[str, ...]:
        return (*self.classes, _no_class(NONE, self.classes), *([self.unknown.label] if self.unknown else []))

    @property
    def thresholds(self) -> dict[str, float]:
        return dict(zip(self.classes, self.cuts, strict=True))

    @property
    def least_score(self) -> float:
        return 0.0

    def with_threshold(self, label: str, score: float) -> Self:
        """A score of 0 means that none could be chosen, and leaves the label's threshold as it is."""
        return replace(self, cuts=tuple((self.thresholds | {label: score}).values())) if score else self

    def threshold_of(self, label: str) -> float:
        return self.thresholds[label]

    def decide(self, probabilities: Any, novelty: Any, ops: Any = np) -> dict[str, Any]:
        """Also returns which labels are `present`. Without any, the score is the highest probability."""
        is_unknown = self.is_unknown(novelty)
        present = (ops.asarray(probabilities, "float64") >= self.cuts) & ~ops.reshape(is_unknown, (-1, 1))
        has_any = ops.any(present, axis=1)
        eligible = probabilities * ops.asarray(present | ~ops.reshape(has_any, (-1, 1)), "float32")
        label = ops.where(has_any, ops.argmax(eligible, axis=1), len(self.classes))
        label = ops.where(is_unknown, len(self.output_labels) - 1, label)
        return {"label": label, "score": ops.max(eligible, axis=1), "present": present}

    def to_columns(
        self, ranked: np.ndarray, scores: np.ndarray, novelty: np.ndarray | None
    ) -> dict[str, list[Any]]:
        decided, output_labels = (
            self.decide(in_class_order(ranked, scores), novelty),
            np.array(self.output_labels, object),
        )
        kept = np.take_along_axis(decided["present"], ranked, axis=1)
        return {
            "label": output_labels[decided["label"]].tolist(),
            "score": decided["score"].tolist(),
            "labels": [output_labels[row[keep]].tolist() for row, keep in zip(ranked, kept, strict=True)],
            "scores": [row[keep].tolist() for row, keep in zip(scores, kept, strict=True)],
        }


def in_class_order(ranked: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Undoes the ranking of all of a model's classes."""
    return np.take_along_axis(scores, ranked.argsort(axis=1), axis=1)


def _no_class(word: str, classes: Collection[str]) -> str:
    taken = {each.casefold() for each in classes}
    while word in taken:
        word = f"({word})"
    return word
