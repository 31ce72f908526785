"""Packed caches of downloads, decoded pictures and features, looked up by a picture's `sha1`.

A cache is a folder of immutable segments. A segment is one file: the values end to end, a Parquet
index, and the index's length in eight bytes. So the number of files follows the number of batches of
work, not of pictures, and writers never need to agree on anything.
"""

from __future__ import annotations

import io
import struct
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import decode_table, encode_table
from imagepipeline_data.storage.spans import Span, read_spans

SEGMENT_BYTES = 32 << 20
SEGMENT_SECONDS = 30.0
_SUFFIX = ".pack"
_FOOTER = struct.Struct("<Q")
_READ_ROWS = 1024
_REMOTE_READERS = 8
_INDEX_FIELDS = (
    pa.field("sha1", pa.string()),
    pa.field("offset", pa.int64()),
    pa.field("length", pa.int64()),
)


@dataclass(frozen=True)
class Cache:
    store: Store
    folder: Location
    facts: tuple[pa.Field, ...] = ()
    """What the index says about each value, besides where it is."""

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*_INDEX_FIELDS, *self.facts])

    def segments(self) -> list[str]:
        return [entry.name for entry in self.folder.entries() if entry.name.endswith(_SUFFIX)]

    def segment_index(self, segment: str, columns: Sequence[str] | None = None) -> pa.Table:
        file = self.folder / segment
        with file.open() as stream:
            end = stream.seek(-_FOOTER.size, io.SEEK_END)
            (length,) = _FOOTER.unpack(stream.read(_FOOTER.size))
            stream.seek(end - length)
            index = decode_table(stream.read(length), file, columns)
        return index.append_column("segment", pa.repeat(segment, len(index)))

    def index(self, facts: Sequence[str] = ()) -> pa.Table:
        """One row for each value: `sha1`, `offset`, `length`, these facts and `segment`."""
        columns = [*(field.name for field in _INDEX_FIELDS), *facts]
        empty = self.schema.append(pa.field("segment", pa.string())).empty_table()
        with ThreadPoolExecutor(1 if self.folder.is_local else _REMOTE_READERS) as pool:
            indexes = pool.map(lambda segment: self.segment_index(segment, columns), self.segments())
            return pa.concat_tables([empty.select([*columns, "segment"]), *indexes])

    def find(self, sha1s: pa.Array | pa.ChunkedArray, facts: Sequence[str] = ()) -> pa.Table:
        """The index row of each `sha1`, in the same order. A row of nulls stands for a miss."""
        index = self.index(facts)
        return index.take(pc.index_in(sha1s, value_set=index["sha1"], skip_nulls=True))

    def missing(self, sha1s: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The position of the first mention of each `sha1` that the cache lacks."""
        absent = pc.unique(
            sha1s.filter(pc.invert(pc.is_in(sha1s, value_set=self.index()["sha1"])))
        ).drop_null()
        return pc.index_in(absent, value_set=sha1s).to_numpy()

    def read(self, rows: pa.Table) -> Iterator[bytes]:
        """Streams the values that index rows point at, in the rows' order."""
        for start in range(0, len(rows), _READ_ROWS):
            batch = rows.slice(start, _READ_ROWS)
            places = zip(*(batch[name].to_pylist() for name in ("segment", "offset", "length")), strict=True)
            yield from read_spans(
                [Span(self.folder / name, offset, length) for name, offset, length in places]
            )

    @contextmanager
    def writer(self, *, seconds: float = SEGMENT_SECONDS) -> Iterator[SegmentWriter]:
        """Adds values. They are published every `seconds`, which is the most work that a kill can lose."""
        writer = SegmentWriter(self, seconds)
        try:
            yield writer
        finally:
            writer.flush()  # Each value is whole, so what was done before an error is worth keeping.


class SegmentWriter:
    def __init__(self, cache: Cache, seconds: float) -> None:
        self._cache, self._seconds = cache, seconds
        self._reset()

    def _reset(self) -> None:
        self._values: list[bytes] = []
        self._rows: list[dict[str, Any]] = []
        self._size = 0
        self._opened = time.monotonic()

    def add(self, sha1: str, value: bytes, **facts: Any) -> None:
        self._rows.append({"sha1": sha1, "offset": self._size, "length": len(value), **facts})
        self._values.append(value)
        self._size += len(value)
        if self._size >= SEGMENT_BYTES or time.monotonic() - self._opened >= self._seconds:
            self.flush()

    def flush(self) -> None:
        rows, values = self._rows, self._values
        self._reset()
        if rows:
            index = encode_table(pa.Table.from_pylist(rows, self._cache.schema))
            data = b"".join([*values, index, _FOOTER.pack(len(index))])
            self._cache.store.write_once(self._cache.folder / f"{uuid.uuid4().hex}{_SUFFIX}", data)
