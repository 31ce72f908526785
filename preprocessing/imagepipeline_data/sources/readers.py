"""Fetches the bytes that a listing's records point at. A record's `reader` says how."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from more_itertools import chunked

from imagepipeline_data.cache import read_values
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.unreadable import NO_FILE, ChangedPicture, UnreadableForNow, UnreadablePicture
from imagepipeline_data.sources.hashes import sha1_of, stamp_of
from imagepipeline_data.sources.listing import ADDRESS_COLUMNS, Record, records_of
from imagepipeline_data.sources.synthetic import draw_pictures
from imagepipeline_data.sources.table import read_table_pictures
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.filesystem import BadMember
from imagepipeline_data.storage.spans import Span

_SPANS_AT_ONCE = 64
_GONE = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)

Pictures = Iterator[bytes | UnreadablePicture]


def read_pictures(records: pa.Table, min_side: int = 0) -> Pictures:
    """Each record's file, in order. Records that follow each other in one file share their reads.

    A thumbnail is refused if it has less than `min_side` pixels and its original has more.
    """
    addresses = records_of(records.select(["key", "sha1", *ADDRESS_COLUMNS]))
    for (reader, uri), run in itertools.groupby(addresses, lambda record: (record.reader, record.uri)):
        if reader == "synthetic":
            yield from draw_pictures(run)
        elif uri is None:
            yield from (UnreadableForNow(NO_FILE) for _ in run)
        elif reader == "file":
            yield from (_read_file(Location.parse(uri), record) for record in run)
        elif reader == "span":
            yield from _read_thumbnails(Location.parse(uri), run, min_side)
        else:
            yield from _read_inside(Location.parse(uri), list(run), _container_reader(reader))


def _read_file(file: Location, record: Record) -> bytes | UnreadablePicture:
    try:
        data, entry = file.read_bytes(), file.stat()
    except _GONE as error:
        return ChangedPicture(f"{file} can no longer be read: {error.strerror or error}")
    except BadMember:  # It was whole when it was hashed.
        return _changed(file)
    untouched = record.member is None or (entry is not None and stamp_of(entry) == record.member)
    return data if untouched or sha1_of(data) == record.sha1 else _changed(file)


def _read_thumbnails(segment: Location, records: Iterator[Record], min_side: int) -> Pictures:
    for some in chunked(records, _SPANS_AT_ONCE):
        files = read_values([Span(segment, record.offset or 0, record.length or 0) for record in some])
        for record, data in zip(some, files, strict=True):
            is_too_small = record.member is not None and int(record.member) < min_side
            yield UnreadableForNow("its thumbnail is too small for this image size") if is_too_small else data


def _read_inside(
    file: Location, records: list[Record], read: Callable[[Location, Iterable[Record]], Pictures]
) -> Pictures:
    """Decoded pictures are cached by `sha1`, so other bytes at the same place must never pass for them."""
    done = 0
    try:
        for record, data in zip(records, read(file, records), strict=True):
            done += 1
            yield data if isinstance(data, bytes) and sha1_of(data) == record.sha1 else _changed(file)
    except (*_GONE, UserError):  # It was whole when it was listed.
        yield from (_changed(file) for _ in records[done:])


def _container_reader(name: str) -> Callable[[Location, Iterable[Record]], Pictures]:
    if name == "tfrecord":
        from imagepipeline_data.sources.tfrecords import read_examples

        return read_examples
    if name == "hdf5":
        from imagepipeline_data.sources.hdf5 import read_arrays

        return read_arrays
    return {"table": read_table_pictures}[name]


def _changed(file: Location) -> ChangedPicture:
    return ChangedPicture(f"{file} has changed since the run began")
