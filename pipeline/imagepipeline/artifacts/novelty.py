"""Out-of-distribution detection: how far a picture's features lie from those of the model's classes."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.outputs import ARCHIVE_ERRORS, Output

NOVELTY = "novelty.npz"
QUANTILES = 1000
"""So a novelty has three decimals."""
NOVEL = 0.95
"""A picture counts as novel above this novelty, as one familiar picture in twenty does."""
_STORED_AS = {"class_weights": "pulls", "distance_quantiles": "landmarks"}
"""The arrays that the file calls otherwise."""


@dataclass(frozen=True)
class Novelty:
    """A Mahalanobis distance to the nearest class, on unit-length features, ranked among held-out ones.

    The formulas take NumPy or `keras.ops` as `ops`, so that the exported forms compute the same.
    """

    centre: np.ndarray
    axes: np.ndarray
    """A column for each direction in which classes vary most. Distance along these counts for less."""
    class_weights: np.ndarray
    offsets: np.ndarray
    """With `class_weights`, the terms that each class's mean adds to the squared distance."""
    distance_quantiles: np.ndarray
    """Evenly spaced quantiles of the held-out pictures' distances."""
    counts: np.ndarray
    """The pictures of each class that the quantiles stand for."""
    total: int | None = None
    """How many pictures those are, unless the counts add up to it."""

    @property
    def pictures(self) -> int:
        return int(self.counts.sum() if self.total is None else self.total)

    @classmethod
    def read(cls, files: Output) -> Novelty:
        try:
            arrays = np.load(io.BytesIO(files.read_bytes(NOVELTY)))
            fields = {stored: name for name, stored in _STORED_AS.items()}
            return cls(**{fields.get(name, name): array for name, array in arrays.items()})
        except ARCHIVE_ERRORS:
            raise Damaged.of(files.folder / NOVELTY) from None

    def encode(self) -> bytes:
        arrays = {
            _STORED_AS.get(name, name): value for name, value in vars(self).items() if value is not None
        }
        np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
        return file.getvalue()

    def distances(self, features: Any, ops: Any = np) -> Any:
        centred = unit_length(features, ops) - self.centre
        along = ops.matmul(centred, self.axes)
        nearest = ops.min(self.offsets - ops.matmul(centred, self.class_weights), axis=1)
        return ops.sum(centred * centred, axis=1) - ops.sum(along * along, axis=1) + nearest

    def __call__(self, features: Any, ops: Any = np) -> Any:
        """For each row, the share of the held-out pictures that look more familiar."""
        return self.rank(self.distances(features, ops), ops)

    def rank(self, distances: Any, ops: Any = np) -> Any:
        is_as_near = ops.expand_dims(distances, 1) <= self.distance_quantiles
        return ops.sum(ops.where(is_as_near, 0.0, 1.0), axis=1) / QUANTILES


def unit_length(features: Any, ops: Any = np) -> Any:
    return features / ops.sqrt(ops.sum(features * features, axis=1, keepdims=True) + 1e-20)
