"""Fetches the bytes that a listing's records point at."""

import itertools
from collections.abc import Callable, Iterator

import pyarrow as pa

from imagepipeline_data.images.unreadable import ChangedPicture, UnreadablePicture
from imagepipeline_data.sources.hashes import sha1_of, stamp_of
from imagepipeline_data.sources.listing import ADDRESS_COLUMNS, Record
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.spans import Span, read_spans

_ROWS_AT_ONCE = 1024
_SPANS_AT_ONCE = 64

Pictures = Iterator[bytes | UnreadablePicture]


def read_pictures(records: pa.Table) -> Pictures:
    """Each record's file, in order. Records that follow each other in one file share their reads."""
    for (reader, uri), run in itertools.groupby(
        _records(records), lambda record: (record.reader, record.uri)
    ):
        yield from _READERS[reader](Location.parse(uri or ""), run)


def _records(records: pa.Table) -> Iterator[Record]:
    for batch in records.select(["key", "sha1", *ADDRESS_COLUMNS]).to_batches(_ROWS_AT_ONCE):
        yield from (Record(**row) for row in batch.to_pylist())


def _read_file(file: Location, records: Iterator[Record]) -> Pictures:
    for record in records:
        try:
            data, entry = file.read_bytes(), file.stat()
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            yield ChangedPicture(f"{file} can no longer be read: {error.strerror or error}")
            continue
        untouched = record.member is None or (entry is not None and stamp_of(entry) == record.member)
        yield data if untouched or sha1_of(data) == record.sha1 else _changed(file)


def _read_span(file: Location, records: Iterator[Record]) -> Pictures:
    while some := list(itertools.islice(records, _SPANS_AT_ONCE)):
        yield from read_spans([Span(file, record.offset or 0, record.length or 0) for record in some])


def _changed(file: Location) -> ChangedPicture:
    return ChangedPicture(f"{file} has changed since the run began")


_READERS: dict[str, Callable[[Location, Iterator[Record]], Pictures]] = {
    "file": _read_file,
    "span": _read_span,
}
