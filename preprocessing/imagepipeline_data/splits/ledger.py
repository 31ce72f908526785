"""The append-only record of which split each picture of a model went to, removed pictures included."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.dataset import HELD_BACK_SCHEMA
from imagepipeline_data.relatives import links
from imagepipeline_data.splits.fingerprints import Fingerprints
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import StoredTable, encode_table
from imagepipeline_data.storage.journal import MirroredJournal
from imagepipeline_data.storage.layout import LEDGERS

SCHEMA = pa.schema(
    [
        ("sha1", pa.string()),
        ("split", pa.string()),
        ("fingerprint", pa.binary()),
        ("copies", pa.list_(pa.string())),  # Near-duplicates found when the picture arrived.
        ("group", pa.string()),
    ]
)
_CLASSES, _PICKED, _HELD_BACK, _SEARCHED = b"classes", b"picked", b"held back", b"searched"
_PICTURES = pa.schema(field for field in SCHEMA if field.name != "fingerprint")
_LINKS = pa.schema(field for field in links.SCHEMA if field.name != "signature")
_MOST_HELD = 32 << 20
"""Of the bytes of all entries together. Larger ones are read again for their fingerprints or signatures."""


def ledger_journal(store: Store, name: str) -> MirroredJournal:
    return MirroredJournal(store, LEDGERS.at(store, name), ".parquet")


@dataclass(frozen=True)
class Ledger:
    journal: MirroredJournal
    length: int
    pictures: pa.Table
    """In `SCHEMA`, but without the fingerprints."""
    classes: tuple[str, ...]
    """In the order of the latest dataset."""
    picked: pa.Table
    """Those of the pictures that `pick` chose before they had a label."""
    held_back: pa.Table
    """What any run has held back, in `HELD_BACK_SCHEMA`. Such a picture has no split yet."""
    searched: pa.Table
    """`sha1` and `alike` of every picture that was searched for relatives. Not all of them got a split."""
    _arrivals: Sequence[StoredTable]
    _searches: Sequence[StoredTable]

    @classmethod
    def read(cls, store: Store, name: str) -> "Ledger":
        files = (journal := ledger_journal(store, name)).entries()
        pictures, picked, searched = ([each.empty_table()] for each in (_PICTURES, SCHEMA, _LINKS))
        arrivals, searches, classes, held_back = [], [], [], []
        for entry in (StoredTable.open(file, _MOST_HELD // len(files)) for file in files):
            rows = entry.read([*_PICTURES.names, "alike"])
            facts = rows.schema.metadata
            classes = json.loads(facts[_CLASSES])
            held_back += json.loads(facts.get(_HELD_BACK, "[]"))
            if _SEARCHED in facts:
                searched.append(rows.cast(_LINKS))
                searches.append(entry)
            else:
                pictures.append(rows)
                arrivals.append(entry)
            if _PICKED in facts:
                picked.append(entry.read())
        return cls(
            journal,
            len(files),
            pa.concat_tables(pictures),
            tuple(classes),
            pa.concat_tables(picked),
            pa.Table.from_pylist(held_back, HELD_BACK_SCHEMA),
            pa.concat_tables(searched),
            arrivals,
            searches,
        )

    @property
    def fingerprints(self) -> Fingerprints:
        """Those of `pictures`. They do not keep the ledger's tables in memory."""
        entries = self._arrivals
        return Fingerprints.in_order(len(self.pictures), lambda: _blocks(entries, "fingerprint"))

    def signatures(self) -> Iterator[pa.ChunkedArray]:
        """Yields those of `searched`, in order."""
        return _blocks(self._searches, "signature")

    def append(self, arrivals: pa.Table, classes: tuple[str, ...], *, are_picked: bool = False) -> bool:
        """Records new pictures. Returns False if another run was first: decide the splits again."""
        if not len(arrivals) and classes == self.classes:
            return True
        return self._write(
            arrivals.cast(SCHEMA), {_CLASSES: classes, **({_PICKED: True} if are_picked else {})}
        )

    def note_held_back(self, pictures: pa.Table) -> bool:
        """Records those that are news, by content and label. Returns False if another run was first."""
        rows = pictures.join(self.held_back, ["sha1", "label"], join_type="left anti")
        facts = {_CLASSES: self.classes, _HELD_BACK: rows.drop_columns(["key", "page"]).to_pylist()}
        return not len(rows) or self._write(SCHEMA.empty_table(), facts)

    def note_searched(self, rows: pa.Table) -> bool:
        """Records what a search found. Returns False if another run was first: search again."""
        return self._write(rows, {_CLASSES: self.classes, _SEARCHED: True})

    def _write(self, rows: pa.Table, facts: Mapping[bytes, object]) -> bool:
        entry = rows.replace_schema_metadata({name: json.dumps(facts[name]) for name in facts})
        return self.journal.append(encode_table(entry), after=self.length)


def _blocks(entries: Sequence[StoredTable], column: str) -> Iterator[pa.ChunkedArray]:
    return (block for entry in entries for block in entry.blocks(column))


def fingerprints_of(pictures: pa.Table, store: Store, name: str) -> tuple[Fingerprints, np.ndarray]:
    """Returns the fingerprints that the table has, or else the ledger, and which pictures have one."""
    given = pictures["fingerprint"]
    known, is_given = Fingerprints.of(given.drop_null()), np.asarray(given.is_valid())
    if is_given.all():
        return known, is_given
    ledger = Ledger.read(store, name)
    rows = pc.index_in(pictures["sha1"], ledger.pictures["sha1"]).fill_null(-1).to_numpy()
    if (rows[~is_given] < 0).any():  # They may be those of a run that has just overtaken this one.
        store.look_again(ledger.journal.folder)
        if ledger.journal.length() > ledger.length:
            return fingerprints_of(pictures, store, name)
    rows = np.where(is_given, len(ledger.pictures) + is_given.cumsum() - 1, rows)
    return (ledger.fingerprints + known).take(rows[rows >= 0]), rows >= 0


def with_fingerprints(pictures: pa.Table, store: Store, name: str) -> pa.Table:
    """Fills in the fingerprints that a table of `sha1`s lacks. Those that the ledger lacks too stay null."""
    if "fingerprint" not in pictures.column_names:
        pictures = pictures.append_column("fingerprint", pa.nulls(len(pictures), pa.binary()))
    fingerprints, has_one = fingerprints_of(pictures, store, name)
    at = pictures.column_names.index("fingerprint")
    return pictures.set_column(at, "fingerprint", fingerprints.column_among(has_one))
