"""Where a step's inputs come from: the feature cache, or the shards."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow.compute as pc

from imagepipeline.training.examples import Examples
from imagepipeline.training.staging import Staging
from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.storage.spans import Span, read_spans

WINDOW_BYTES = 32 << 20


class Source(Protocol):
    examples: Examples
    window_size: int
    """How many inputs fill `WINDOW_BYTES`."""

    def read(self, rows: np.ndarray) -> np.ndarray: ...


class Features:
    """Vectors of float32."""

    def __init__(self, examples: Examples, cache: Cache, width: int) -> None:
        self.examples, self.window_size = examples, max(1, WINDOW_BYTES // (4 * width))
        self._cache, self._width = cache, width
        self._places = cache.find(examples.rows["sha1"]).select(["segment", "offset", "length"])
        if missing := self._places["segment"].null_count:
            raise RetriableError(f"{cache.folder} lost the features of {missing} pictures. Try again.")

    def read(self, rows: np.ndarray) -> np.ndarray:
        places = self._places.take(rows)
        as_stored = pc.sort_indices(places, [("segment", "ascending"), ("offset", "ascending")])
        features = np.empty((len(rows), self._width), np.float32)
        for at, value in zip(as_stored.to_numpy(), self._cache.read(places.take(as_stored)), strict=True):
            features[at] = np.frombuffer(value, np.float32)
        return features


class Records:
    """Serialized examples, as the shards hold them."""

    def __init__(self, examples: Examples, staging: Staging) -> None:
        mean_length = pc.mean(examples.rows["length"]).as_py() or 1
        self.examples, self.window_size = examples, max(1, int(WINDOW_BYTES / mean_length))
        self._staging = staging

    def read(self, rows: np.ndarray) -> np.ndarray:
        places = self.examples.rows.select(["shard", "offset", "length"]).take(rows).to_pydict().values()
        spans = [Span(self._staging.locate(shard), *place) for shard, *place in zip(*places, strict=True)]
        return np.array(read_spans(spans), object)


class Remembered:
    """Keeps the last read, so that a dataset which fits in one window is read once and not each epoch."""

    def __init__(self, source: Source) -> None:
        self.examples, self.window_size = source.examples, source.window_size
        self._source = source
        self._rows = self._inputs = np.empty(0)

    def read(self, rows: np.ndarray) -> np.ndarray:
        if not np.array_equal(rows, self._rows):
            self._rows, self._inputs = rows, self._source.read(rows)
        return self._inputs


def own_shards(splits: Sequence[Examples], parts: int, mine: range) -> list[str]:
    """The shards that hold the stretch of each split which these parts of a batch come from."""
    stretches = (
        split.rows["shard"][len(split) * mine.start // parts : len(split) * mine.stop // parts]
        for split in splits
    )
    return [shard for stretch in stretches for shard in pc.unique(stretch).to_pylist()]
