"""Many pictures' fingerprints, read a block at a time: together they outweigh all else about the pictures."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from imagepipeline_data.cache import Cache
from imagepipeline_data.images.fingerprint import LENGTH

_BLOCK = 4096
_TYPE = pa.binary(LENGTH)

Values: TypeAlias = Sequence[bytes] | pa.Array | pa.ChunkedArray | np.ndarray
"""Fingerprints that are in memory. None is null."""
Block = tuple[np.ndarray, np.ndarray]
"""Some positions, and a matrix with a row of `LENGTH` bytes for each."""


@dataclass(frozen=True)
class Fingerprints:
    """Stands for a sequence of them. Adding two or taking some reads nothing."""

    count: int
    blocks: Callable[[], Iterable[Block]]
    """Starts a pass, which gives each position once, in any order."""

    @classmethod
    def of(cls, values: Values) -> Fingerprints:
        return cls.in_order(len(values), lambda: [values])

    @classmethod
    def in_order(cls, count: int, parts: Callable[[], Iterable[Values]]) -> Fingerprints:
        def blocks() -> Iterator[Block]:
            start = 0
            for part in parts():
                for at in range(0, len(part), _BLOCK):
                    matrix = _as_matrix(part[at : at + _BLOCK])
                    yield np.arange(start, start := start + len(matrix)), matrix

        return cls(count, blocks)

    @classmethod
    def cached(cls, cache: Cache, rows: pa.Table) -> Fingerprints:
        """`rows` have the `sha1` and the `segment` of pictures in the picture cache."""
        return cls(
            len(rows), lambda: ((at, _as_matrix(some)) for at, some in cache.scan(rows, "fingerprint"))
        )

    def __len__(self) -> int:
        return self.count

    def __add__(self, later: Fingerprints) -> Fingerprints:
        def blocks() -> Iterator[Block]:
            yield from self.blocks()
            yield from ((positions + self.count, matrix) for positions, matrix in later.blocks())

        return Fingerprints(self.count + later.count, blocks)

    def take(self, wanted: np.ndarray) -> Fingerprints:
        """Returns those at these positions, which may repeat."""

        def blocks() -> Iterator[Block]:
            order = np.argsort(wanted)
            ascending = wanted[order].astype(np.int64)
            for positions, matrix in self.blocks() if len(wanted) else ():
                first, end = (ascending.searchsorted(positions, side) for side in ("left", "right"))
                if len(rows := np.repeat(np.arange(len(positions)), end - first)):
                    yield order[first[rows] + np.arange(len(rows)) - rows.searchsorted(rows)], matrix[rows]

        return Fingerprints(len(wanted), blocks)

    def matrix(self) -> np.ndarray:
        whole = np.empty((self.count, LENGTH), np.uint8)
        for positions, matrix in self.blocks():
            whole[positions] = matrix
        return whole

    def column(self) -> pa.Array:
        """Its type has a fixed size. Stored tables have plain `binary`, to which it casts without a copy."""
        return pa.Array.from_buffers(_TYPE, self.count, [None, pa.py_buffer(self.matrix().ravel())])

    def column_among(self, has_one: np.ndarray) -> pa.Array:
        """Returns a column of `binary` that has these where the flag is set, and elsewhere a null."""
        column = self.column().cast(pa.binary())
        return column if has_one.all() else column.take(pa.array(has_one.cumsum() - 1, mask=~has_one))


def _as_matrix(values: Values) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values
    plain = values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else values
    return np.frombuffer(b"".join(plain), np.uint8).reshape(len(values), LENGTH)
