"""A model's predictions beside the true labels: the interface through which any task is evaluated."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.decisions import Decision, Unknown
from imagepipeline.artifacts.metrics import Difference, Scores
from imagepipeline_data.sources.labelling import Labels

FEW_OF_A_CLASS = 10
"""When two models are compared, a class with fewer pictures counts for less, or its luck would decide."""


class Detection(NamedTuple):
    """One class against the rest, with an element for each picture of which that is known."""

    inside: np.ndarray
    scores: np.ndarray
    eligible: np.ndarray
    """Whether the picture is given the class if no threshold applies."""


class Mistake(NamedTuple):
    position: int
    predicted: str
    about: str
    """The class whose probability is the `score`."""
    score: float


class LabelledPredictions(ABC):
    decision: Decision
    """The one that ships with the model. An answer that is no class is never right."""

    @classmethod
    @abstractmethod
    def of(cls, decision: Decision, rows: pa.Table) -> Self:
        """Reads rows with a `label` and predictions."""

    @classmethod
    @abstractmethod
    def tuned(cls, classes: Sequence[str], validation: pa.Table, unknown: Unknown | None = None) -> Self:
        """Reads such rows under the decision that suits them, before any detector's threshold is set."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, chosen: np.ndarray) -> Self: ...

    @property
    @abstractmethod
    def right(self) -> np.ndarray: ...

    @abstractmethod
    def measure(self) -> Scores: ...

    @abstractmethod
    def recall_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns how many pictures each class has, and how many of those are given it."""

    @abstractmethod
    def detection(self, label: str) -> Detection: ...

    @abstractmethod
    def without_abstention(self) -> Self:
        """Returns the same model's predictions without a detector's threshold, and never unknown."""

    @abstractmethod
    def errors(self, columns: np.ndarray) -> np.ndarray:
        """Returns each picture's part of what the task's score lacks to 1, on some of the classes.

        `columns` numbers those classes from 0, and has -1 for the others. Classes that share a number count
        as one. The parts add up to the whole, and their spread gives its variance.
        """

    @abstractmethod
    def squared_errors(self, columns: np.ndarray, sharpness: float) -> np.ndarray:
        """Does the same for the Brier score, once the logits have been multiplied by `sharpness`."""

    @abstractmethod
    def per_picture_results(self) -> pa.Array:
        """Returns what `paired_difference` needs to know of each picture's prediction."""

    @staticmethod
    @abstractmethod
    def paired_difference(labels: Labels, ours: Labels, theirs: Labels) -> Difference | None:
        """Compares two models' `per_picture_results` by the task's score, with a paired 95% interval."""

    @staticmethod
    @abstractmethod
    def scores_of_results(labels: Labels, results: Labels) -> dict[str, float]:
        """Returns the scores that `compare` prints."""

    @abstractmethod
    def mistakes(self, count: int) -> list[Mistake]:
        """Returns the surest first."""

    @abstractmethod
    def sheet(self) -> dict[str, Labels | np.ndarray]:
        """Returns the predictions as columns of `predictions.csv`."""


def joined(pictures: pa.Table, predictions: pa.Table) -> pa.Table:
    """The pictures beside their predictions, which come in the same order. Unreadable ones drop out."""
    for name in ("classes", "scores", "novelty"):
        pictures = pictures.append_column(name, predictions[name])
    return pictures.filter(pc.is_null(predictions["error"]))


def read_ranked(rows: pa.Table | pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Returns the classes, the scores and the novelty. Scores are zero where the model gave no number."""
    shape = (len(rows), -1) if len(rows) else (0, 1)
    ranked, scores = (pc.list_flatten(rows[name]).to_numpy().reshape(shape) for name in ("classes", "scores"))
    novelty = np.asarray(rows["novelty"]) if "novelty" in rows.column_names else None
    return ranked, np.where(np.isfinite(scores).all(axis=1, keepdims=True), scores, 0), novelty
