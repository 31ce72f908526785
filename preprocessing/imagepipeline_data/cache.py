"""Packed caches of downloads, decoded pictures and features, looked up by a picture's `sha1`.

A cache is a folder of immutable segments. A segment is one file: the values end to end, each followed by
its checksum, then a Parquet index, and the index's length in eight bytes. So the number of files follows
the number of batches of work, not of pictures, and writers never need to agree on anything.

Once there are many segments, a catalogue beside them holds four bytes for each `sha1` in each. A lookup
reads that, and then only the indexes that may have what it wants. A catalogue can be deleted at any time.
"""

from __future__ import annotations

import io
import struct
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.old_formats import is_of_format_1, misread, read_format_1
from imagepipeline_data.progress import activity
from imagepipeline_data.records import CHECKSUM_BYTES, checksum
from imagepipeline_data.storage import Entry, Location, Store
from imagepipeline_data.storage.damage import Damaged, Missing, open_stored
from imagepipeline_data.storage.documents import decode_table, encode_table, read_table
from imagepipeline_data.storage.spans import Span, read_checked

SEGMENT_BYTES = 32 << 20
SEGMENT_SECONDS = 30.0
SEGMENT, CATALOGUE = ".pack", ".catalogue"
_WITH_CHECKSUMS = ".v2.pack"  # The values of format 1 have none.
_MOST_UNCATALOGUED = 16
_FOOTER = struct.Struct("<Q")
_READ_ROWS = 1024
_REMOTE_READERS = 8
_ROWS_AT_ONCE = 65_536
_INDEX_FIELDS = (
    pa.field("sha1", pa.string()),
    pa.field("offset", pa.int64()),
    pa.field("length", pa.int64()),
)
_CATALOGUE_SCHEMA = pa.schema([("segment", pa.string()), ("hashes", pa.large_binary())])

Sha1s: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Cache:
    """A segment whose index is damaged is set aside, and its values count as misses."""

    store: Store
    folder: Location
    facts: tuple[pa.Field, ...] = ()
    """What the index says about each value, besides where it is."""
    listing: Sequence[Entry] | None = None
    """An earlier listing of the folder, to look among in place of a new one."""

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*_INDEX_FIELDS, *self.facts])

    def segments(self) -> list[str]:
        return [entry.name for entry in self.folder.entries() if entry.name.endswith(SEGMENT)]

    def index(self, facts: Sequence[str] = (), sha1s: Sha1s | None = None) -> pa.Table:
        """`sha1`, `offset`, `length`, these facts and `segment`: of every value, or of those of `sha1s`."""
        with activity(f"searching {self.folder}"):
            if sha1s is None:
                return self.index_of(self.segments(), facts)
            # Each filter hashes all of `sha1s` again, so it waits for as many rows.
            found, waiting, enough = list[pa.Table](), list[pa.Table](), max(len(sha1s), _ROWS_AT_ONCE)
            for index in self._located(self._segments_with(sha1s), facts):
                if sum(each.num_rows for each in waiting) >= enough:
                    found, waiting = [*found, _among(waiting, sha1s)], []
                waiting.append(index)
            return pa.concat_tables([*found, _among(waiting, sha1s)], promote_options="default")

    def find(self, sha1s: Sha1s, facts: Sequence[str] = ()) -> pa.Table:
        """The index row of each `sha1`, in the same order. A row of nulls stands for a miss."""
        index = self._index_for(facts, sha1s)
        return index.take(pc.index_in(sha1s, value_set=index["sha1"], skip_nulls=True))

    def missing(self, sha1s: Sha1s) -> np.ndarray:
        """The position of the first mention of each `sha1` that the cache lacks."""
        known = pc.is_in(sha1s, value_set=self._index_for((), sha1s)["sha1"])
        return pc.index_in(pc.unique(sha1s.filter(pc.invert(known))).drop_null(), value_set=sha1s).to_numpy()

    def scan(self, rows: pa.Table, fact: str) -> Iterator[tuple[np.ndarray, pa.ChunkedArray]]:
        """Streams a fact of these index rows that is too large to `find`: positions, and their values."""
        rows = rows.select(["sha1", "segment"]).combine_chunks()
        segments = rows["segment"].unique()
        codes = pc.index_in(rows["segment"], segments).to_numpy()
        groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum())
        positions = dict(zip(segments.to_pylist(), groups, strict=False))
        for segment, index in self._indexes(list(positions), ["sha1", fact]):
            own = positions.pop(segment)
            yield own, index[fact].take(pc.index_in(rows["sha1"].take(own), index["sha1"]))
        for lost in positions:
            raise Missing.of(self.folder / lost)

    def read(self, rows: pa.Table) -> Iterator[bytes]:
        """Streams the values that index rows point at, in the rows' order. Raises Damaged."""
        for start in range(0, len(rows), _READ_ROWS):
            batch = rows.slice(start, _READ_ROWS)
            places = zip(*(batch[name].to_pylist() for name in ("segment", "offset", "length")), strict=True)
            yield from read_values([Span(self.folder / name, at, length) for name, at, length in places])

    @contextmanager
    def writer(self, *, seconds: float = SEGMENT_SECONDS) -> Iterator[SegmentWriter]:
        """Adds values. They are published every `seconds`, which is the most work that a kill can lose."""
        writer = SegmentWriter(self, seconds)
        try:
            yield writer
        finally:
            writer.flush()  # Each value is whole, so what was done before an error is worth keeping.

    def index_of(self, segments: Sequence[str], facts: Sequence[str]) -> pa.Table:
        return pa.concat_tables(self._located(segments, facts), promote_options="default")

    def as_last_listed(self) -> Cache:
        """For those who make what is missing. They may then repeat what another run has just done."""
        listing = self.store.last_listing(self.folder)
        return (
            self if listing is None else replace(self, listing=sorted(listing, key=lambda entry: entry.name))
        )

    def _index_for(self, facts: Sequence[str], sha1s: Sha1s) -> pa.Table:
        """Segments never change, so the last listing will do unless it lacks a value."""
        if self.listing is None and (recent := self.as_last_listed()).listing:
            index = recent.index(facts, sha1s)
            if pc.all(pc.is_in(sha1s.drop_null(), value_set=index["sha1"]), min_count=0).as_py():
                return index
        return self.index(facts, sha1s)

    def _located(self, segments: Sequence[str], facts: Sequence[str]) -> Iterator[pa.Table]:
        """Yields a table without rows first, since old segments lack new facts."""
        columns = [*(field.name for field in _INDEX_FIELDS), *facts]
        yield self.schema.empty_table().select(columns).append_column("segment", pa.array([], pa.string()))
        wrong = misread(self.store) if any(map(is_of_format_1, segments)) else ()
        for segment, index in self._indexes(segments, columns):
            if len(wrong) and is_of_format_1(segment):
                index = index.filter(pc.invert(pc.is_in(index["sha1"], wrong)))
            yield index.append_column("segment", pa.repeat(segment, len(index)))

    def _indexes(self, segments: Sequence[str], columns: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
        def read(segment: str) -> pa.Table | None:
            return self.store.read_or_set_aside(self.folder / segment, lambda at: read_index(at, columns))

        self.store.prefetch([self.folder / segment for segment in segments], _index_and_footer)
        with ThreadPoolExecutor(_REMOTE_READERS) as pool:
            # A thread has a heap of its own, whose free room no other can use.
            each = map if self.folder.is_local else pool.map
            for start in range(0, len(segments), 4 * _REMOTE_READERS):
                some = segments[start : start + 4 * _REMOTE_READERS]
                for segment, index in zip(some, each(read, some), strict=True):
                    if index is not None:
                        yield segment, index

    def _segments_with(self, sha1s: Sha1s) -> list[str]:
        """Every segment that has one of these, and perhaps a few that have none."""
        entries = self.folder.entries() if self.listing is None else self.listing
        segments = [entry.name for entry in entries if entry.name.endswith(SEGMENT)]
        if len(segments) <= _MOST_UNCATALOGUED:
            return segments
        newest_first = sorted(entries, key=lambda entry: -entry.modified_ns)
        hashes = self._catalogue(segments, [one.name for one in newest_first if one.name.endswith(CATALOGUE)])
        wanted = _Sieve(crc32s(sha1s.drop_null()))
        return [name for name in segments if name not in hashes or wanted.has_any(hashes[name])]

    def _catalogue(self, segments: list[str], files: list[str]) -> dict[str, bytes]:
        """The hashes of each segment that is catalogued. It is written anew when too many are not."""
        stored = self.store.read_or_set_aside(self.folder / files[0], read_table) if files else None
        known = {} if stored is None else dict(zip(*stored.to_pydict().values(), strict=True))
        if len(new := [name for name in segments if name not in known]) > _MOST_UNCATALOGUED:
            known = {name: known[name] for name in segments if name in known}
            known |= {name: crc32s(index["sha1"]).tobytes() for name, index in self._indexes(new, ["sha1"])}
            table = pa.table([list(known), list(known.values())], schema=_CATALOGUE_SCHEMA)
            self.store.write_once(self.folder / f"{uuid.uuid4().hex}{CATALOGUE}", encode_table(table))
            for name in files:
                (self.folder / name).remove()
        return known


def _among(indexes: Sequence[pa.Table], sha1s: Sha1s) -> pa.Table:
    whole = pa.concat_tables(indexes, promote_options="default")
    is_wanted = pc.is_in(whole["sha1"], value_set=sha1s)
    return whole if pc.all(is_wanted).as_py() else whole.filter(is_wanted)


def crc32s(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Only a block of the texts are Python objects at any time."""
    blocks = (texts.slice(at, _READ_ROWS).cast(pa.binary()) for at in range(0, len(texts), _READ_ROWS))
    return np.fromiter(
        (zlib.crc32(text) for block in blocks for text in block.to_pylist()), "<u4", len(texts)
    )


class _Sieve:
    """A set of hashes. A table of their low bits turns most others away without a search."""

    def __init__(self, hashes: np.ndarray) -> None:
        self._sorted = np.sort(hashes)
        self._low_bits = np.zeros(1 << 20, bool)
        self._low_bits[hashes % len(self._low_bits)] = True

    def has_any(self, packed: bytes) -> bool:
        hashes = np.frombuffer(packed, "<u4")
        hashes = hashes[self._low_bits[hashes % len(self._low_bits)]]
        return bool((self._sorted.take(self._sorted.searchsorted(hashes), mode="clip") == hashes).any())


def read_index(segment: Location, columns: Sequence[str] | None = None) -> pa.Table:
    index = decode_table(_index_and_footer(segment)[: -_FOOTER.size], segment, columns)
    return index.replace_schema_metadata()


def _index_and_footer(segment: Location) -> bytes:
    with open_stored(segment) as stream:
        end = stream.seek(0, io.SEEK_END) - _FOOTER.size
        stream.seek(max(end, 0))
        if end < 0 or (length := _FOOTER.unpack(stream.read(_FOOTER.size))[0]) > end:
            raise Damaged.of(segment, "it does not end with its index")
        stream.seek(end - length)
        return stream.read(length + _FOOTER.size)


def read_values(spans: Sequence[Span]) -> list[bytes]:
    """Values of any segments, in the order given."""
    is_new = [not is_of_format_1(span.file.name) for span in spans]
    new = iter(read_checked([span for span, checked in zip(spans, is_new, strict=True) if checked]))
    old = iter(read_format_1([span for span, checked in zip(spans, is_new, strict=True) if not checked]))
    return [next(new if checked else old) for checked in is_new]


def check_segment(segment: Location) -> None:
    index = read_index(segment, ["offset", "length"])
    read_values([Span(segment, row["offset"], row["length"]) for row in index.to_pylist()])


class SegmentWriter:
    def __init__(self, cache: Cache, seconds: float) -> None:
        self._cache, self._seconds = cache, seconds
        self._reset()

    def _reset(self) -> None:
        self._parts: list[bytes] = []
        self._rows: list[dict[str, Any]] = []
        self._size = 0
        self._opened = time.monotonic()

    def add(self, sha1: str, value: bytes, **facts: Any) -> None:
        self._rows.append({"sha1": sha1, "offset": self._size, "length": len(value), **facts})
        self._parts += value, checksum(value)
        self._size += len(value) + CHECKSUM_BYTES
        if self._size >= SEGMENT_BYTES or time.monotonic() - self._opened >= self._seconds:
            self.flush()

    def flush(self) -> None:
        rows, parts = self._rows, self._parts
        self._reset()
        if rows:
            index = encode_table(pa.Table.from_pylist(rows, self._cache.schema))
            data = b"".join([*parts, index, _FOOTER.pack(len(index))])
            self._cache.store.write_once(self._cache.folder / f"{uuid.uuid4().hex}{_WITH_CHECKSUMS}", data)
