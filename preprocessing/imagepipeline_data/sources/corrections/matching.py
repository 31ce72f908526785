"""Which picture a row of corrections means: one of the source's, or a file that joins them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.corrections.rounds import SETTING, Round, Row, tidied
from imagepipeline_data.sources.hashes import sha1_of
from imagepipeline_data.sources.listing import Record, records_of, table_of
from imagepipeline_data.sources.paths import Finder
from imagepipeline_data.sources.words import without_apostrophe
from imagepipeline_data.storage import Location

Spelling = Callable[[pa.Array], pa.Array]
_PROBED_ROWS = 20


def matched(
    records: pa.Table, rounds: Sequence[Round], spelling: Spelling
) -> tuple[pa.Table, list[list[int | None]]]:
    """Returns the records and, without labels, those that the rounds add. Also each row's place in them."""
    rows = [row for each in rounds for row in each.rows]
    files = [file for each in rounds for file in _files_of(each)]
    index = _Index(records, rows, files, spelling)
    for row, file in zip(rows, files, strict=True):  # First, so that any round can correct what another adds.
        if row.label and file and index.find(row, file) is None:
            index.add(row, file)
    places = map(index.find, rows, files)
    records = pa.concat_tables([records, table_of(index.added)])
    return records, [[next(places) for _ in each.rows] for each in rounds]


class _Index:
    """Holds only the records that the rows might mean, since a source can have millions."""

    def __init__(
        self, records: pa.Table, rows: list[Row], files: list[Record | None], spelling: Spelling
    ) -> None:
        keys = [*{key: None for row in rows for key in (row.key, without_apostrophe(row.key))}]
        self._plain = dict(zip(keys, spelling(pa.array(keys, pa.string())).to_pylist(), strict=True))
        plain_keys = spelling(records["key"].combine_chunks())
        wanted = np.zeros(len(records), bool)
        for column, values in (
            (plain_keys, self._plain.values()),
            (records["sha1"], [row.sha1 for row in rows]),
            (records["uri"], [file.uri for file in files if file]),
        ):
            wanted |= np.asarray(pc.is_in(column, pa.array(values, pa.string()), skip_nulls=True))
        places = np.flatnonzero(wanted).tolist()
        self._records = dict(zip(places, records_of(records.filter(wanted)), strict=True))
        self._by_key = dict(zip(plain_keys.filter(wanted).to_pylist(), places, strict=True))
        self._by_sha1 = {each.sha1: at for at, each in self._records.items() if each.sha1}
        self._by_uri = {each.uri: at for at, each in self._records.items()}
        self._count = len(records)
        self.added: list[Record] = []

    def find(self, row: Row, file: Record | None) -> int | None:
        """A pool's keys may be those of other pictures in the source, so a row's file outranks its key."""
        at = self._with_key(row.key)
        if at is not None and (not row.has_key or (row.sha1 and self._records[at].sha1 == row.sha1)):
            return at
        if row.sha1 in self._by_sha1:
            return self._by_sha1[row.sha1]
        if file:
            return self._by_uri.get(file.uri)
        return None if at is None or (row.path and not _is_the_picture(self._records[at], row)) else at

    def add(self, row: Row, file: Record) -> None:
        key, at = without_apostrophe(row.key), self._count + len(self.added)
        if self._with_key(row.key) is None:
            self._by_key[self._plain[key]] = at
        else:
            key = file.key
            if key in self._plain:
                self._by_key[self._plain[key]] = at
        self._records[at], self._by_uri[file.uri] = file._replace(key=key), at
        self.added.append(self._records[at])

    def _with_key(self, key: str) -> int | None:
        return self._by_key.get(self._plain[key], self._by_key.get(self._plain[without_apostrophe(key)]))


def _files_of(one: Round) -> Iterator[Record | None]:
    """Yields each row's file, or None if it names none that exists."""
    named = [Record(tidied(row.path or ""), uri=row.path) for row in one.rows]
    probes = [record for record in named if record.uri][:_PROBED_ROWS]
    finder = plain = Finder(one.file.parent)
    # In a project that has moved, the pool may lie beside the folder of rounds. Only a `sha1` proves it.
    for root in (plain.root, plain.root.parent) if any(row.sha1 for row in one.rows) else (plain.root,):
        with suppress(UserError):
            if (found := Finder.for_paths(root, probes, "train", SETTING)) != Finder(root):
                finder = found
                break
    for row, record in zip(one.rows, named, strict=True):
        file = finder.located(record)
        yield (
            file if file.uri and not file.error and (finder == plain or _is_the_picture(file, row)) else None
        )


def _is_the_picture(record: Record, row: Row) -> bool:
    """Returns False if the row has a `sha1`, and the record cannot be shown to have it too."""
    if row.sha1 is None or record.reader == "url":
        return True
    if record.sha1 or record.error or record.reader != "file" or not record.uri:
        return record.sha1 == row.sha1
    return sha1_of(Location.parse(record.uri).read_bytes()) == row.sha1
