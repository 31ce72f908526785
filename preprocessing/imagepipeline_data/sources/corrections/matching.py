"""Which pictures a row of corrections means: some of the source's, or a file that joins them."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.corrections.rounds import SETTING, Round, Row, tidied
from imagepipeline_data.sources.identities import Identifier
from imagepipeline_data.sources.listing import Record, Reviewed, records_of, table_of
from imagepipeline_data.sources.paths import Finder
from imagepipeline_data.sources.words import without_apostrophe

Places = list[list[int]]
"""For each row of a round, the positions of the records that it means."""
_PROBED_ROWS = 20


def matched(
    records: pa.Table, rounds: Sequence[Round], decisions: Sequence[Reviewed], identifier: Identifier
) -> tuple[pa.Table, list[Places]]:
    """Returns the records and, without labels, those that are added.

    Also returns each round's places, and last those of the decisions.
    """
    parts = [*(each.rows for each in rounds), list(map(_row_of, decisions))]
    rows = [row for part in parts for row in part]
    files = [*(file for each in rounds for file in files_of(each)), *(each.copy for each in decisions)]
    keys = [*{key: None for row in rows for key in (row.key, without_apostrophe(row.key))}]
    plain = dict(zip(keys, identifier.spelling(pa.array(keys, pa.string())).to_pylist(), strict=True))
    # As the source gave them: a URL is gone from its record once it has been downloaded.
    names = pa.table({"key": identifier.spelling(records["key"].combine_chunks()), "uri": records["uri"]})
    named = _among(names["key"], [*plain.values()]) | _among(names["uri"], [f.uri for f in files if f])

    def match(records: pa.Table) -> tuple[pa.Table, Places]:
        wanted = named | _among(records["sha1"], [row.sha1 for row in rows])
        index = _Index(records, names, wanted, plain)
        # Pictures are added first, so that any round can correct what another adds.
        new = [
            (row, f) for row, f in zip(rows, files, strict=True) if row.label and f and not index.find(row, f)
        ]
        identified = records_of(identifier.identify(table_of(file for _, file in new)))
        for (row, file), record in zip(new, identified, strict=True):
            if may_be(record, row) and not index.find(row, file):
                index.add(row, file, record)
        return pa.concat_tables([records, table_of(index.added)]), list(map(index.find, rows, files))

    if any(row.sha1 for row in rows):
        records = identifier.identify_some(records, named | identifier.used(records))
    with_added, places = match(records)
    if any(row.sha1 and row.label and not found for row, found in zip(rows, places, strict=True)):
        # It may now be a file that is unused for want of this very label. Nothing more is downloaded.
        with_added, places = match(identifier.hashed(records))
    remaining = iter(places)
    return with_added, [[next(remaining) for _ in part] for part in parts]


def _row_of(decision: Reviewed) -> Row:
    """Without a key it means every file of its content. A picture from a pool needs one, to be added."""
    is_from_pool = bool(decision.copy) or decision.was is None
    return Row("", decision.key if is_from_pool else "", decision.label, None, decision.sha1, has_key=True)


def _among(column: pa.ChunkedArray, values: Sequence[str | None]) -> np.ndarray:
    return np.asarray(pc.is_in(column, pa.array(values, pa.string()), skip_nulls=True))


class _Index:
    """Holds only the records that the rows might mean, since a source can have millions."""

    def __init__(self, records: pa.Table, names: pa.Table, wanted: np.ndarray, plain: dict[str, str]) -> None:
        places = np.flatnonzero(wanted).tolist()
        self._plain, self._count = plain, len(records)
        self._records = dict(zip(places, records_of(records.filter(wanted)), strict=True))
        self._by_key, self._by_uri = (
            dict(zip(names[column].filter(wanted).to_pylist(), places, strict=True))
            for column in ("key", "uri")
        )
        self._by_sha1: dict[str | None, list[int]] = defaultdict(list)
        for at, record in self._records.items():
            self._by_sha1[record.sha1].append(at)
        self.added: list[Record] = []

    def find(self, row: Row, file: Record | None) -> list[int]:
        """Goes by the row's `sha1`. Its key then only singles out one of several identical files.

        A pool's keys may be those of other pictures in the source, so a row's file outranks its key too.
        """
        at = self._with_key(row.key)
        if row.sha1 and (identical := self._by_sha1.get(row.sha1)):
            return [at] if at is not None and at in identical else identical
        if file and (row.has_key or at is None):
            at = self._by_uri.get(file.uri)
        return [at] if at is not None and may_be(self._records[at], row) else []

    def add(self, row: Row, file: Record, identified: Record) -> None:
        key, at = without_apostrophe(row.key), self._count + len(self.added)
        if self._with_key(row.key) is None:
            self._by_key[self._plain[key]] = at
        else:
            key = file.key
            if key in self._plain:
                self._by_key[self._plain[key]] = at
        self._records[at], self._by_uri[file.uri] = identified._replace(key=key), at
        self._by_sha1[identified.sha1].append(at)
        self.added.append(self._records[at])

    def _with_key(self, key: str) -> int | None:
        return self._by_key.get(self._plain[key], self._by_key.get(self._plain[without_apostrophe(key)]))


def files_of(one: Round) -> Iterator[Record | None]:
    """Yields each row's file, or None if it names none that exists."""
    named = [Record(tidied(row.path or ""), uri=row.path) for row in one.rows]
    probes = [record for record in named if record.uri][:_PROBED_ROWS]
    finder = Finder(folder := one.file.parent)
    # In a project that has moved, the pool may lie beside the folder of rounds. Only a `sha1` proves it.
    for root in (folder, folder.parent) if any(row.sha1 for row in one.rows) else (folder,):
        with suppress(UserError):
            if (found := Finder.for_paths(root, probes, "train", SETTING)) != Finder(root):
                finder = found
                break
    for file in map(finder.located, named):
        yield file if file.uri and not file.error else None


def may_be(record: Record, row: Row) -> bool:
    """Returns False if the record's content shows that it is another picture than the row's.

    A copy that `pick` made for viewing can have other bytes, and is named after its picture's `sha1`.
    """
    stem = posixpath.basename(record.uri or "").partition(".")[0]
    return not (row.sha1 and record.sha1) or row.sha1 in (record.sha1, stem)
