"""Makes each step's batch: samples its examples, reads them ahead, and decodes and augments the pictures.

A batch depends on the seed and the step alone, and never on how many processes train.
"""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from imagepipeline.read_ahead import read_ahead
from imagepipeline.spec.train import AugmentSettings
from imagepipeline.training.readers import Reader

Item = TypeVar("Item")
Result = TypeVar("Result")
_ASPECT_LIMIT = 4 / 3
_DECODING_THREADS = 2


class BatchRows(NamedTuple):
    step: int
    rows: np.ndarray


@dataclass(frozen=True)
class Sampler:
    """Chooses the examples of each step, so that reads stay sequential and batches are still well mixed.

    The examples, in the order of the shards, are laid out as a grid with one row for each place in a batch
    and one column for each step of an epoch. A window is a range of columns. An epoch visits the windows in
    a random order and shuffles each row within its window. So a window is read as a few contiguous runs, and
    a replica, which takes some of the rows, reads only its own stretch of the shards.
    """

    count: int
    batch_size: int
    window_size: int
    """About this many pictures may be in memory at once."""
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.count / self.batch_size)

    def windows(self, start: int, stop: int) -> Iterator[list[BatchRows]]:
        """Yields the batches of these steps. An epoch has every picture once, so some batches are short."""
        steps = self.steps_per_epoch
        pieces = math.ceil(steps / max(1, self.window_size // self.batch_size))
        windows = np.array_split(np.arange(steps), pieces)
        for epoch in itertools.count(start // steps):
            step = epoch * steps
            for number in np.random.default_rng([self.seed, epoch]).permutation(pieces):
                if step >= stop:
                    return
                columns = windows[number]
                if step + len(columns) > start:
                    random = np.random.default_rng([self.seed, epoch, number + 1])
                    numbered = enumerate(random.permuted(self._grid(columns), axis=1).T, step)
                    yield [BatchRows(at, rows[rows >= 0]) for at, rows in numbered if start <= at < stop]
                step += len(columns)

    def _grid(self, columns: np.ndarray) -> np.ndarray:
        """Returns the examples in these columns of the grid, with -1 beyond the end of a row."""
        places = min(self.batch_size, self.count)
        edges = np.arange(places + 1) * self.count // places
        grid = edges[:-1, None] + columns
        return np.where(grid < edges[1:, None], grid, -1)


class ReplicaBatch(NamedTuple):
    """Holds one replica's share of a batch, as arrays or tensors."""

    inputs: Any
    labels: Any
    weights: Any
    """The weights are divided by the size of the whole batch, so that the replicas' losses add up."""
    seeds: Any
    """Each picture has two integers, which are unique to it and the step."""


class Batch(NamedTuple):
    step: int
    rows: list[np.ndarray]
    """Lists the examples of every replica, in whichever process it is."""
    per_replica: list[ReplicaBatch]
    """Holds the shares of this process's replicas."""


@dataclass(frozen=True)
class Loader:
    reader: Reader
    batch_size: int
    seed: int
    replicas: int = 1
    local_replicas: range = range(1)

    @property
    def sampler(self) -> Sampler:
        return Sampler(len(self.reader.examples), self.batch_size, self.reader.window_size, self.seed)

    def batches(self, start: int, stop: int) -> Generator[Batch, None, None]:
        for window, rows, inputs in prefetch(self._read, self.sampler.windows(start, stop), depth=1):
            for sample in window:
                shares = self._shares(sample)
                per_replica = [
                    self._replica_batch(sample, shares[at], rows, inputs) for at in self.local_replicas
                ]
                yield Batch(sample.step, shares, per_replica)

    def one_pass(self) -> Generator[Batch, None, None]:
        return self.batches(0, self.sampler.steps_per_epoch)

    def _shares(self, sample: BatchRows) -> list[np.ndarray]:
        return np.array_split(sample.rows, self.replicas) if self.replicas > 1 else [sample.rows]

    def _read(self, window: list[BatchRows]) -> tuple[list[BatchRows], np.ndarray, np.ndarray]:
        shares = (
            _filled(self._shares(sample)[at], sample) for sample in window for at in self.local_replicas
        )
        rows = np.unique(np.concatenate(list(shares)))
        return window, rows, self.reader.read(rows)

    def _replica_batch(
        self, sample: BatchRows, share: np.ndarray, rows: np.ndarray, inputs: np.ndarray
    ) -> ReplicaBatch:
        examples, filled = self.reader.examples, _filled(share, sample)
        weights = examples.weights[filled] * np.float32(bool(len(share)) / len(sample.rows))
        seeds = np.column_stack([np.full(len(filled), self.seed << 32 | sample.step), filled])
        labels = examples.labels[filled].astype(np.int32)
        return ReplicaBatch(inputs[np.searchsorted(rows, filled)], labels, weights, seeds)


def _filled(share: np.ndarray, sample: BatchRows) -> np.ndarray:
    """Gives a replica with no picture a stand-in of weight 0, since it must still take the step."""
    return share if len(share) else sample.rows[-1:]


def prefetch(function: Callable[[Item], Result], items: Iterable[Item], *, depth: int) -> Iterator[Result]:
    """Maps with threads that work up to `depth` items ahead. Unlike tf.data, it keeps exceptions' types."""
    with ThreadPoolExecutor(depth) as pool:
        yield from read_ahead((pool.submit(function, item) for item in items), depth)


def batch_spec(inputs: tf.TensorSpec) -> ReplicaBatch:
    """The shape of the labels and of their weights is left to the task."""
    return ReplicaBatch(
        inputs,
        tf.TensorSpec(None, tf.int32),
        tf.TensorSpec(None, tf.float32),
        tf.TensorSpec([None, 2], tf.int64),
    )


RECORDS = batch_spec(tf.TensorSpec([None], tf.string))


@dataclass(frozen=True)
class Decoder:
    shape: tuple[int, int, int]
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    hook: Callable[..., Any] | None = None

    def decode(self, replica_batch: ReplicaBatch) -> ReplicaBatch:
        """Replaces the batch's records with float32 pixels of 0 to 255."""
        with tf.device("CPU:0"):
            features = {"image/encoded": tf.io.FixedLenFeature([], tf.string)}
            files = tf.io.parse_example(replica_batch.inputs, features)["image/encoded"]
            pixels = tf.map_fn(
                self._picture,
                (files, replica_batch.seeds),
                fn_output_signature=tf.TensorSpec(self.shape),
                parallel_iterations=16,
            )
        return replica_batch._replace(inputs=pixels)

    def _picture(self, file_and_seed: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        file, seed = file_and_seed
        # The default method is faster, and gives other pixels than Pillow gives prediction.
        decoded = tf.io.decode_jpeg(file, channels=self.shape[2], dct_method="INTEGER_ACCURATE")
        picture = tf.ensure_shape(tf.cast(decoded, tf.float32), self.shape)
        if self.augment.is_on:
            picture = augmented(picture, seed, self.augment)
        if self.hook:
            picture = tf.cast(self.hook(picture, tf.random.fold_in(seed, 1)), tf.float32)
        return tf.ensure_shape(picture, self.shape)


def decoding(decoder: Decoder | None) -> Callable[[Iterator[Batch]], Iterator[Batch]]:
    """Decodes batches in the background. Without a decoder they hold features, which are ready."""
    if decoder is None:
        return lambda batches: batches
    decode = tf.function(decoder.decode, input_signature=[RECORDS], autograph=decoder.hook is not None)

    def decoded(batch: Batch) -> Batch:
        return batch._replace(per_replica=[decode(replica_batch) for replica_batch in batch.per_replica])

    return lambda batches: prefetch(decoded, batches, depth=_DECODING_THREADS)


def augmented(picture: tf.Tensor, seed: tf.Tensor, settings: AugmentSettings) -> tf.Tensor:
    draws = tf.random.stateless_uniform([8], seed)
    if settings.crop < 1:
        picture = _cropped(picture, draws[:4], settings.crop)
    if settings.flip:
        picture = tf.where(draws[4] < 0.5, picture[:, ::-1], picture)
    if settings.colour:
        brightness, contrast, saturation = tf.unstack(1 + settings.colour * (2 * draws[5:] - 1))
        grey, mean = tf.reduce_mean(picture, axis=-1, keepdims=True), tf.reduce_mean(picture)
        picture = grey + saturation * (picture - grey)
        picture = tf.clip_by_value(brightness * (mean + contrast * (picture - mean)), 0, 255)
    return picture


def _cropped(picture: tf.Tensor, draws: tf.Tensor, least_area: float) -> tf.Tensor:
    area = least_area + (1 - least_area) * draws[0]
    aspect = tf.clip_by_value(_ASPECT_LIMIT ** (2 * draws[1] - 1), area, 1 / area)
    sides = tf.minimum(tf.sqrt(tf.stack([area / aspect, area * aspect])), 1)
    corner = draws[2:] * (1 - sides)
    box = tf.concat([corner, tf.minimum(corner + sides, 1)], 0)
    return tf.image.crop_and_resize(picture[None], box[None], [0], picture.shape[:2])[0]
