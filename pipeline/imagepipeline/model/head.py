"""The head that goes on a pretrained backbone: logistic regression on standardised features.

It is written here twice, as a Keras architecture and in NumPy, and neither needs TensorFlow.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from imagepipeline_data.storage.documents import Json

STANDARDISER, LOGITS = "standardise", "logits"
_EPSILON = 1e-12
_BIAS_PACE = 16
"""Centred features leave it to the bias to tell a common class from a rare one, and one weight among
hundreds would take thousands of steps to get there. Scaling around the layer speeds up the bias alone."""


def head_architecture(width: int, classes: int, dropout: float | None) -> Json:
    """Standardising lets one learning rate suit every backbone, and zeros take luck out of the start."""
    # Unlike Normalization, this layer reads its statistics from its weights, so checkpoints restore them.
    statistics = {"center": False, "scale": False, "epsilon": _EPSILON, "trainable": False}
    layers = [
        _layer("InputLayer", "features", batch_shape=[None, width]),
        _layer("BatchNormalization", STANDARDISER, **statistics),
        *([_layer("Dropout", "head_dropout", rate=dropout)] if dropout else []),
        _layer("Rescaling", "head_shrink", scale=1 / _BIAS_PACE, offset=0.0),
        _layer("Dense", LOGITS, units=classes, kernel_initializer="zeros"),
        _layer("Rescaling", "head_grow", scale=_BIAS_PACE, offset=0.0),
    ]
    return _sequential("head", layers)


def network_architecture(shape: Sequence[int], backbone: Json, head: Json) -> Json:
    return _sequential(
        "network", [_layer("InputLayer", "pixels", batch_shape=[None, *shape]), backbone, head]
    )


def _layer(kind: str, name: str, **config: Any) -> Json:
    return {"module": "keras.layers", "class_name": kind, "config": {"name": name, **config}}


def _sequential(name: str, layers: list[Json]) -> Json:
    return {"module": "keras", "class_name": "Sequential", "config": {"name": name, "layers": layers}}


class LinearHead(NamedTuple):
    """The fields are the Keras head's weights, in their order."""

    mean: np.ndarray
    variance: np.ndarray
    kernel: np.ndarray
    paced_bias: np.ndarray

    @classmethod
    def standardising(cls, batches: Iterable[np.ndarray], classes: int, shared: float = 0.5) -> LinearHead:
        """Returns an untrained head that has the statistics of these features.

        `shared` is the part of each feature's variance that is the mean of all. It keeps a feature that
        hardly varies from being blown up into noise.
        """
        count, sums, squares = 0, np.zeros(1), np.zeros(1)
        for batch in batches:
            count += len(batch)
            sums = sums + batch.sum(axis=0, dtype=np.float64)
            squares = squares + np.square(batch, dtype=np.float64).sum(axis=0)
        mean = sums / count
        variance = np.maximum(squares / count - mean**2, 0)
        blended = (1 - shared) * variance + shared * (variance.mean() or 1.0)
        weights = mean, 2 * blended, np.zeros((len(mean), classes)), np.zeros(classes)
        return cls(*(each.astype(np.float32) for each in weights))

    @classmethod
    def of(cls, weights: Sequence[np.ndarray]) -> LinearHead:
        """Takes this head's weights, or the kernel and bias of a lone Dense layer."""
        if len(weights) > 2:
            return cls(*weights)
        zeros = np.zeros(len(weights[0]), np.float32)
        return cls(zeros, zeros + 1, *weights).with_regression(*weights)

    @property
    def scale(self) -> np.ndarray:
        return 1 / np.sqrt(self.variance + _EPSILON)

    @property
    def bias(self) -> np.ndarray:
        return self.paced_bias * _BIAS_PACE

    def with_regression(self, kernel: np.ndarray, bias: np.ndarray) -> LinearHead:
        """Returns the head that is this linear function of the standardised features."""
        return self._replace(
            kernel=kernel.astype(np.float32), paced_bias=bias.astype(np.float32) / _BIAS_PACE
        )

    def standardised(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean) * self.scale

    def logits(self, features: np.ndarray) -> np.ndarray:
        return self.standardised(features) @ self.kernel + self.bias
