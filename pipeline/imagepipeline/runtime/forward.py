"""Runs a model on TensorFlow, on every device of this process, while the next batch gets ready."""

import itertools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Literal

import keras
import numpy as np
import tensorflow as tf
from more_itertools import chunked

from imagepipeline.read_ahead import read_ahead
from imagepipeline.runtime.memory import lack_of_memory
from imagepipeline_data.cores import usable_cores
from imagepipeline_data.errors import UserError

CPU_BATCH = 16
GPU_BATCH = 128
HEAD_BATCH = 256
_MOST_CONSTANTS = 30_000_000  # The graph is copied several times while it is optimised.

Compute = Callable[..., tf.Tensor]

log = logging.getLogger(__name__)
_last_folded: dict[str, list[Compute]] = {}


def own_devices(kind: Literal["CPU", "GPU"] = "GPU") -> list[str]:
    """Returns this process's GPUs or else its CPU. Under a strategy, TensorFlow lists its peers' too."""
    listed = tf.config.list_logical_devices(kind) or tf.config.list_logical_devices("CPU")
    with tf.device("CPU:0"):
        here = tf.DeviceSpec.from_string(tf.identity(tf.zeros(1)).device)
    specs = [tf.DeviceSpec.from_string(device.name) for device in listed]
    own = [
        spec.to_string()
        for spec in specs
        if spec.job is None or (spec.job, spec.task) == (here.job, here.task)
    ]
    return own or [here.to_string()]


class Forward:
    """Yields the float32 output for each input, in order. The devices take the batches in turn.

    Give a long pass a `key` that names the model's weights. It then starts slower and runs faster.

    The last batch is padded. With one shape there is one trace, and an input's result does not depend on
    how many others came with it, down to the last bit. Without `pads`, its inputs go one at a time.
    """

    def __init__(
        self,
        model: keras.Model,
        batch_size: int | None = None,
        *,
        key: str | None = None,
        devices: list[str] | None = None,
        pads: bool = True,
    ) -> None:
        devices = devices or own_devices()
        has_gpu = "GPU" in devices[0]
        self._size = batch_size or (GPU_BATCH if has_gpu else CPU_BATCH)
        folds = key and _gains_from_constants(model)
        computes = _folded(model, str(key), devices) if folds else _traced(model, devices)
        self._replicas = [_Replica(*each, self._size, pads) for each in zip(computes, devices, strict=True)]
        self.runtime = f"TensorFlow on {'GPUs' if has_gpu else 'the CPU'}"
        self.decoders = usable_cores() if has_gpu else 1

    def __call__(self, inputs: Iterable[np.ndarray]) -> Generator[np.ndarray, None, None]:
        replicas = self._replicas
        with ExitStack() as stack:
            stack.enter_context(_in_full_precision())
            threads = [stack.enter_context(ThreadPoolExecutor(1, "forward")) for _ in replicas]
            turns = zip(itertools.cycle(zip(replicas, threads, strict=True)), chunked(inputs, self._size))
            submitted = (thread.submit(replica.outputs, np.stack(rows)) for (replica, thread), rows in turns)
            for outputs in read_ahead(submitted, len(replicas)):
                yield from outputs


class _Replica:
    """The model on one device. When that runs out of memory, it halves its batch for good."""

    def __init__(self, compute: Compute, device: str, batch_size: int, pads: bool) -> None:
        self._compute, self._device, self._size, self._pads = compute, device, batch_size, pads

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        while True:
            size = self._size if self._pads or len(rows) >= self._size else 1
            try:
                starts = range(0, len(rows), size)
                return np.concatenate([self._padded(rows[at : at + size], size) for at in starts])
            except tf.errors.OpError as error:
                if not lack_of_memory(error):
                    raise
                if self._size == 1:
                    raise UserError(
                        f"{self._device} has too little memory for even one picture. Free some, or choose a "
                        "smaller image.size or model."
                    ) from None
                self._size //= 2
                log.warning("%s ran out of memory, and goes on in batches of %d", self._device, self._size)

    def _padded(self, rows: np.ndarray, size: int) -> np.ndarray:
        with tf.device(self._device):
            batch = np.concatenate([rows, rows[:1].repeat(size - len(rows), axis=0)])
            return self._compute(batch).numpy()[: len(rows)]


@contextmanager
def _in_full_precision() -> Iterator[None]:
    """Newer NVIDIA cards multiply float32 with ten bits. What they cache must equal what a CPU would."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def _gains_from_constants(model: keras.Model) -> bool:
    """Given constant weights, TensorFlow folds each BatchNormalization into the convolution before it."""
    norms = sum(weight.name == "moving_mean" for weight in model.weights)
    return norms > 1 and model.count_params() <= _MOST_CONSTANTS


def _folded(model: keras.Model, key: str, devices: list[str]) -> list[Compute]:
    """Folding takes seconds, so stages that run in one process share the result."""
    if (key := f"{key} {devices}") not in _last_folded:
        _last_folded.clear()
        values = [weight.numpy() for weight in model.weights]
        _last_folded[key] = [_with_values(model, values) for _ in devices]
    return _last_folded[key]


def _traced(model: keras.Model, devices: list[str]) -> list[Compute]:
    """Each device gets a copy of the weights, unless it has them already."""

    def on(device: str) -> Compute:
        with tf.device(device):
            here = tf.identity(tf.zeros(1)).device
            values = [
                each.value if each.value.device == here else tf.identity(each.value) for each in model.weights
            ]
        return _with_values(model, values)

    return [on(device) for device in devices]


def _with_values(model: keras.Model, values: list[object]) -> Compute:
    def compute(batch: tf.Tensor) -> tf.Tensor:
        with keras.StatelessScope(list(zip(model.weights, map(tf.convert_to_tensor, values), strict=True))):
            return tf.cast(model(tf.cast(batch, tf.float32), training=False), tf.float32)

    return tf.function(compute, autograph=False)
