"""Reads the inputs of given examples, from the feature cache or from the shards."""

from __future__ import annotations

import logging
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np
import pyarrow.compute as pc

from imagepipeline.artifacts.caches import stored_rows
from imagepipeline.training.examples import Examples
from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.spans import Span, read_checked

WINDOW_BYTES = 32 << 20
log = logging.getLogger(__name__)


class Reader(Protocol):
    examples: Examples
    window_size: int
    """This many inputs fill `WINDOW_BYTES`."""

    def read(self, rows: np.ndarray) -> np.ndarray: ...


class FeatureReader:
    """Reads vectors of float32 from the feature cache."""

    def __init__(self, examples: Examples, cache: Cache, width: int) -> None:
        self.examples, self.window_size = examples, max(1, WINDOW_BYTES // (4 * width))
        self._cache, self._width = cache, width
        self._places = stored_rows(cache, examples.rows["sha1"]).select(["segment", "offset", "length"])

    def read(self, rows: np.ndarray) -> np.ndarray:
        places = self._places.take(rows)
        as_stored = pc.sort_indices(places, [("segment", "ascending"), ("offset", "ascending")])
        features = np.empty((len(rows), self._width), np.float32)
        for at, value in zip(as_stored.to_numpy(), self._cache.read(places.take(as_stored)), strict=True):
            features[at] = np.frombuffer(value, np.float32)
        return features


class RecordReader:
    """Reads serialized examples from the shards."""

    def __init__(self, examples: Examples, staging: Staging) -> None:
        mean_length = pc.mean(examples.rows["length"]).as_py() or 1
        self.examples, self.window_size = examples, max(1, int(WINDOW_BYTES / mean_length))
        self._staging = staging

    def read(self, rows: np.ndarray) -> np.ndarray:
        places = self.examples.rows.select(["shard", "offset", "length"]).take(rows).to_pydict().values()
        spans = [Span(self._staging.locate(shard), *place) for shard, *place in zip(*places, strict=True)]
        try:
            return np.array(read_checked(spans), object)
        except Damaged as damage:
            if not self._staging.forget(damage.file):
                raise
            return self.read(rows)  # From the store this time, which may have a good shard.


class CachingReader:
    """Keeps the last read, so that a dataset which fits in one window is read once and not each epoch."""

    def __init__(self, reader: Reader) -> None:
        self.examples, self.window_size = reader.examples, reader.window_size
        self._reader = reader
        self._rows = self._inputs = np.empty(0)

    def read(self, rows: np.ndarray) -> np.ndarray:
        if not np.array_equal(rows, self._rows):
            self._rows, self._inputs = rows, self._reader.read(rows)
        return self._inputs


def windows_of(reader: Reader) -> Iterator[np.ndarray]:
    """Yields every example's input, in order."""
    count, size = len(reader.examples), reader.window_size
    return (reader.read(np.arange(at, min(at + size, count))) for at in range(0, count, size))


def own_shards(splits: Sequence[Examples], replicas: int, local_replicas: range) -> list[str]:
    """Returns the shards from which these replicas' examples come."""
    stretches = (
        split.rows["shard"][
            len(split) * local_replicas.start // replicas : len(split) * local_replicas.stop // replicas
        ]
        for split in splits
    )
    return [shard for stretch in stretches for shard in pc.unique(stretch).to_pylist()]


class Staging:
    """Copies a remote store's shards to the local disk, in the background.

    Until a copy is whole, and beyond the budget, records are read from the store. Nothing is evicted: each
    epoch reads every shard, so the first ones are as good as any.
    """

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._copies: dict[str, Location] = {}

    def locate(self, shard: str) -> Location:
        return self._copies.get(shard) or self._folder / shard

    def forget(self, copy: Location) -> bool:
        """Stops using a local copy. Returns False if the file is the store's own."""
        self._copies.pop(copy.name, None)
        return copy.parent != self._folder

    @contextmanager
    def staged(self, shards: Sequence[str], budget_bytes: int) -> Iterator[None]:
        if self._folder.is_local or not shards:
            yield
            return
        stop = threading.Event()
        with tempfile.TemporaryDirectory(prefix="imagepipeline-shards-") as scratch:
            arguments = (shards, Location.parse(scratch), budget_bytes, stop)
            copier = threading.Thread(target=self._copy, args=arguments, daemon=True)
            copier.start()
            try:
                yield
            finally:
                stop.set()
                copier.join()
                self._copies.clear()

    def _copy(self, shards: Sequence[str], scratch: Location, budget: int, stop: threading.Event) -> None:
        try:
            sizes = {entry.name: entry.size for entry in self._folder.entries()}
            for shard in shards:
                if sizes.get(shard, budget + 1) <= budget and not stop.is_set():
                    (self._folder / shard).copy_to(scratch / shard)
                    self._copies[shard] = scratch / shard
                    budget -= sizes[shard]
            log.info("Staged %s", ", ".join(self._copies) or "no shard")
        except (OSError, RetriableError) as error:
            log.warning("Staging stopped, so the remaining shards are read from the store: %s", error)
