"""The head that goes on a pretrained backbone: logistic regression on standardised features."""

from collections.abc import Callable, Iterable

import keras
import numpy as np

STANDARDISER = "standardise"
_EPSILON = 1e-12
_BIAS_PACE = 16
"""Centred features leave it to the bias to tell a common class from a rare one, and one weight among
hundreds would take thousands of steps to get there. Scaling around the layer speeds up the bias alone."""


def new_head(width: int, classes: int, dropout: float | None) -> keras.Model:
    """Standardising lets one learning rate suit every backbone, and zeros take luck out of the start."""
    features = keras.Input((width,), name="features")
    # Unlike Normalization, this layer reads its statistics from its weights, so checkpoints restore them.
    hidden = keras.layers.BatchNormalization(
        center=False, scale=False, epsilon=_EPSILON, trainable=False, name=STANDARDISER
    )(features)
    if dropout:
        hidden = keras.layers.Dropout(dropout, name="head_dropout")(hidden)
    hidden = keras.layers.Rescaling(1 / _BIAS_PACE, name="head_shrink")(hidden)
    hidden = keras.layers.Dense(classes, kernel_initializer="zeros", name="logits")(hidden)
    return keras.Model(features, keras.layers.Rescaling(_BIAS_PACE, name="head_grow")(hidden), name="head")


def is_new(head: keras.Model) -> bool:
    """Whether this is our head, and neither training nor a warm start has given it weights."""
    is_ours = any(layer.name == STANDARDISER for layer in head.layers)
    return is_ours and not any(np.any(weight.numpy()) for weight in head.trainable_weights)


def standardiser(head: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
    """Returns what the head's first layer does, for NumPy."""
    mean, variance = head.get_layer(STANDARDISER).get_weights()
    scale = 1 / np.sqrt(variance + _EPSILON)
    return lambda features: (features - mean) * scale


def linear_weights(kernel: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
    """Returns the weights with which the head is this linear function of the standardised features."""
    return [kernel, bias / _BIAS_PACE]


def standardise(head: keras.Model, batches: Iterable[np.ndarray], shared: float = 0.5) -> None:
    """Sets a new head's statistics from batches of features.

    `shared` is the part of each feature's variance that is the mean of all. It keeps a feature that hardly
    varies from being blown up into noise.
    """
    count, sums, squares = 0, np.zeros(1), np.zeros(1)
    for batch in batches:
        count += len(batch)
        sums = sums + batch.sum(axis=0, dtype=np.float64)
        squares = squares + np.square(batch, dtype=np.float64).sum(axis=0)
    mean = sums / count
    variance = np.maximum(squares / count - mean**2, 0)
    blended = (1 - shared) * variance + shared * (variance.mean() or 1.0)
    head.get_layer(STANDARDISER).set_weights([mean, 2 * blended])
