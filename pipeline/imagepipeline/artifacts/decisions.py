"""How a model's probabilities and novelty become the label that a user gets."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from imagepipeline.artifacts.novelty import LANDMARKS
from imagepipeline_data.storage.documents import Document

UNSURE, UNKNOWN = "unsure", "unknown"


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
        return (math.floor(self.above * LANDMARKS + 1e-6) + 0.5) / LANDMARKS


@dataclass(frozen=True)
class Decision:
    classes: tuple[str, ...]
    threshold: Threshold | None = None
    unknown: Unknown | None = None

    @property
    def key(self) -> object:
        """What stands for the decision in a key."""
        return (self.threshold, self.unknown) if self.unknown else self.threshold

    @property
    def words(self) -> tuple[str, ...]:
        """All that the model can answer: its classes, and then its words for unsure and for unknown."""
        unsure = [self.threshold.below] if self.threshold else []
        return (*self.classes, *unsure, *([self.unknown.label] if self.unknown else []))

    def answers(self, chosen: np.ndarray, scores: np.ndarray, novelty: np.ndarray | None) -> np.ndarray:
        """Takes each picture's likeliest class and its probability, and gives a position in `words`."""
        if self.threshold:
            is_below = scores.astype(float) < self.threshold.score
            is_unsure = is_below & (chosen == self.classes.index(self.threshold.label))
            chosen = np.where(is_unsure, len(self.classes), chosen)
        if self.unknown and novelty is not None:
            chosen = np.where(novelty > self.unknown.cut, len(self.words) - 1, chosen)
        return chosen

    def label(self, probabilities: np.ndarray, novelty: float | None) -> str:
        novelties = None if novelty is None else np.array([novelty])
        best = probabilities.argmax(axis=0, keepdims=True)
        return self.words[self.answers(best, probabilities[best], novelties)[0]]

    @classmethod
    def stored(cls, classes: Sequence[str], threshold: Threshold | None, unknown: Unknown | None) -> Decision:
        """Format 1 stored thresholds that never apply, and called a class's answer unsure."""
        cut = threshold and Threshold.among(classes, threshold.label, threshold.score)
        return cls(tuple(classes), cut, unknown)


def _no_class(word: str, classes: Collection[str]) -> str:
    taken = {each.casefold() for each in classes}
    while word in taken:
        word = f"({word})"
    return word
