"""Predictions for training pictures by models that did not train on them: the interface for any task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from imagepipeline.artifacts.metrics import Difference
from imagepipeline.tasks.probe import Batches

SUSPECT_COLUMNS = ["key", "label", "split", "page", "sha1"]


class Suggestions(NamedTuple):
    """Has an element for each picture of a pool."""

    labels: list[str]
    scores: np.ndarray
    doubts: np.ndarray


class OutOfFoldPredictions(ABC):
    pictures: pa.Table
    classes: Sequence[str]
    odds: np.ndarray
    """Log odds against the labels. The last row counts, and earlier ones are by models of fewer labels."""

    @classmethod
    @abstractmethod
    def from_features(
        cls, pictures: pa.Table, classes: Sequence[str], batches: Batches, folds: np.ndarray
    ) -> Self: ...

    @classmethod
    @abstractmethod
    def from_predictions(cls, rows: pa.Table, classes: Sequence[str]) -> Self:
        """Goes by the `classes` and `scores` of a model that did not train on the pictures."""

    @staticmethod
    @abstractmethod
    def suggest(classes: Sequence[str], ranked: np.ndarray, scores: np.ndarray) -> Suggestions:
        """Says what unlabelled pictures may be, and how much their labels would tell."""

    @abstractmethod
    def suspects(self) -> pa.Table:
        """Returns the rows of `suspects.csv`, the strongest cases first."""

    @abstractmethod
    def recalls(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each class's pictures, and a row of recalls for each row of `odds`."""

    @abstractmethod
    def gain(self, row: int, earlier: int) -> Difference | None:
        """Compares two rows of `odds` by the task's score."""

    @abstractmethod
    def confused_pairs(self) -> dict[tuple[int, int], float]:
        """Maps (a, b) to the share of class a that is predicted as b, or labelled b too, if it is large."""
