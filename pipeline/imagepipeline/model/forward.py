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


def picture_batch_size() -> int:
    return GPU_BATCH if tf.config.list_logical_devices("GPU") else CPU_BATCH


def forward(model: keras.Model, inputs: Iterable[np.ndarray], batch_size: int) -> Iterator[np.ndarray]:
    """The float32 output for each input, in order.

    The last batch is padded. With one shape there is one trace, and an input's result does not depend on
    how many others came with it, down to the last bit.
    """
    remaining = iter(inputs)

    def next_batch() -> tuple[np.ndarray | None, int]:
        rows = list(islice(remaining, batch_size))
        return np.stack(rows + rows[:1] * (batch_size - len(rows))) if rows else None, len(rows)

    compute = _traced(model)
    with ThreadPoolExecutor(1, thread_name_prefix="next-batch") as reader:
        batch, count = next_batch()
        while count:
            coming = reader.submit(next_batch)
            yield from compute(batch).numpy()[:count]
            batch, count = coming.result()


def _traced(model: keras.Model) -> Callable[..., tf.Tensor]:
    def compute(batch: tf.Tensor) -> tf.Tensor:
        return tf.cast(model(tf.cast(batch, tf.float32), training=False), tf.float32)

    return tf.function(compute, autograph=False)
