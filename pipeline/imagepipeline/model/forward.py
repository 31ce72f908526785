"""Runs a model over a stream of inputs, while a thread gets the next batch ready."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import keras
import numpy as np
import tensorflow as tf

CPU_BATCH = 16
GPU_BATCH = 128
HEAD_BATCH = 256
_MOST_CONSTANTS = 30_000_000  # The graph is copied several times while it is optimised.

Compute = Callable[..., tf.Tensor]

_last_folded: dict[str, Compute] = {}


def picture_batch_size() -> int:
    return GPU_BATCH if tf.config.list_logical_devices("GPU") else CPU_BATCH


def forward(
    model: keras.Model, inputs: Iterable[np.ndarray], batch_size: int, *, key: str | None = None
) -> Iterator[np.ndarray]:
    """The float32 output for each input, in order.

    Give a long pass a `key` that names the model's weights. It then starts slower and runs faster.
    The last batch is padded. With one shape there is one trace, and an input's result does not depend on
    how many others came with it, down to the last bit.
    """
    remaining = iter(inputs)

    def next_batch() -> tuple[np.ndarray | None, int]:
        rows = list(islice(remaining, batch_size))
        return np.stack(rows + rows[:1] * (batch_size - len(rows))) if rows else None, len(rows)

    compute = (
        _folded(model, key) if key and _gains_from_constants(model) else _traced(model, as_constants=False)
    )
    with ThreadPoolExecutor(1, thread_name_prefix="next-batch") as reader:
        batch, count = next_batch()
        while count:
            coming = reader.submit(next_batch)
            yield from compute(batch).numpy()[:count]
            batch, count = coming.result()


def _gains_from_constants(model: keras.Model) -> bool:
    """Given constant weights, TensorFlow folds each BatchNormalization into the convolution before it."""
    norms = sum(weight.name == "moving_mean" for weight in model.weights)
    return norms > 1 and model.count_params() <= _MOST_CONSTANTS


def _folded(model: keras.Model, key: str) -> Compute:
    """Folding takes seconds, so stages that run in one process share the result."""
    if key not in _last_folded:
        _last_folded.clear()
        _last_folded[key] = _traced(model, as_constants=True)
    return _last_folded[key]


def _traced(model: keras.Model, *, as_constants: bool) -> Compute:
    values = [(weight, weight.numpy()) for weight in model.weights] if as_constants else []

    def compute(batch: tf.Tensor) -> tf.Tensor:
        with keras.StatelessScope([(weight, tf.constant(value)) for weight, value in values]):
            return tf.cast(model(tf.cast(batch, tf.float32), training=False), tf.float32)

    return tf.function(compute, autograph=False)
