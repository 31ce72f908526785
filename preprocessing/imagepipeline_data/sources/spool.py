"""Keeps a source's records on this host's disk, for the steps that need all of them before they can begin.

The files have no name, so they go with the process, and a URL's credentials go with them.
"""

import json
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Self

import pyarrow as pa
from more_itertools import chunked

from imagepipeline_data.sources.listing import Record, records_of, table_of
from imagepipeline_data.sources.selection import Spelling
from imagepipeline_data.sources.table import pointed_at

_ROWS = 4096


class Spool:
    """Tables that can be read again and again, by one reader at a time."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self._tables, self._starts = tables, list[int]()

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        try:
            for table in self._tables:
                self._starts.append(self._file.tell())
                options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
                with pa.ipc.new_stream(self._file, table.schema, options=options) as writer:
                    writer.write_table(table)
        except BaseException:
            self._file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[pa.Table]:
        for start in self._starts:
            self._file.seek(start)
            yield pa.ipc.open_stream(self._file).read_all()


def all_pointed_at(
    found: Iterable[pa.Table], tables: Iterable[pa.Table], spelling: Spelling
) -> Iterator[pa.Table]:
    """Does `table.pointed_at` for any number of records."""

    def keys_of(records: pa.Table) -> list[str]:
        return list(spelling(records["key"].combine_chunks()).to_pylist())

    with closing(sqlite3.connect("")) as disk:
        disk.execute("CREATE TABLE found (key PRIMARY KEY, record)")
        for records in found:
            rows = zip(keys_of(records), map(json.dumps, records_of(records)), strict=True)
            disk.executemany("INSERT OR IGNORE INTO found VALUES (?, ?)", rows)
        for records in tables:
            answers = (
                disk.execute("SELECT record FROM found WHERE key = ?", [key]) for key in keys_of(records)
            )
            yield pointed_at(_table_of(row for answer in answers for row in answer), records, spelling)


def by_address(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Sorts the records by `uri` and `offset`, since tables read forwards."""
    records = (record for table in tables for record in records_of(table))
    with closing(sqlite3.connect("")) as disk:
        disk.execute("CREATE TABLE records (uri, at, record)")
        rows = ((record.uri, record.offset, json.dumps(record)) for record in records)
        disk.executemany("INSERT INTO records VALUES (?, ?, ?)", rows)
        ordered = disk.execute("SELECT record FROM records ORDER BY uri IS NULL, uri, at IS NULL, at, rowid")
        yield from map(_table_of, chunked(ordered, _ROWS))


def _table_of(rows: Iterable[tuple[str]]) -> pa.Table:
    return table_of(Record(*json.loads(record)) for (record,) in rows)
