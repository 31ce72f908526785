"""The append-only record of which split each picture of a model went to, removed pictures included."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.dataset import HELD_BACK_SCHEMA
from imagepipeline_data.relatives import links
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import encode_table, read_table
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


def ledger_journal(store: Store, name: str) -> MirroredJournal:
    return MirroredJournal(store, LEDGERS.at(store, name), ".parquet")


@dataclass(frozen=True)
class Ledger:
    journal: MirroredJournal
    length: int
    pictures: pa.Table
    classes: tuple[str, ...]
    """In the order of the latest dataset."""
    picked: pa.Table
    """Those of the pictures that `pick` chose before they had a label."""
    held_back: pa.Table
    """What any run has held back, in `HELD_BACK_SCHEMA`. Such a picture has no split yet."""
    searched: pa.Table
    """Every picture that was searched for relatives, in `links.SCHEMA`. Not all of them got a split."""

    @classmethod
    def read(cls, store: Store, name: str) -> "Ledger":
        journal = ledger_journal(store, name)
        entries = [read_table(entry) for entry in journal.entries()]
        classes = json.loads(entries[-1].schema.metadata[_CLASSES]) if entries else []
        held_back = [
            row for each in entries for row in json.loads(each.schema.metadata.get(_HELD_BACK, "[]"))
        ]
        arrivals = [each for each in entries if _SEARCHED not in each.schema.metadata]
        picked = [each for each in arrivals if _PICKED in each.schema.metadata]
        searched = [each.cast(links.SCHEMA) for each in entries if _SEARCHED in each.schema.metadata]
        return cls(
            journal,
            len(entries),
            pa.concat_tables([SCHEMA.empty_table(), *arrivals]),
            tuple(classes),
            pa.concat_tables([SCHEMA.empty_table(), *picked]),
            pa.Table.from_pylist(held_back, HELD_BACK_SCHEMA),
            pa.concat_tables([links.SCHEMA.empty_table(), *searched]),
        )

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


def with_fingerprints(pictures: pa.Table, store: Store, name: str) -> pa.Table:
    """Fills in the fingerprints that a table of `sha1`s lacks. Those that the ledger lacks too stay null."""
    if "fingerprint" not in pictures.column_names:
        pictures = pictures.append_column("fingerprint", pa.nulls(len(pictures), pa.binary()))
    if not pictures["fingerprint"].null_count:
        return pictures
    known = Ledger.read(store, name).pictures
    found = known["fingerprint"].take(pc.index_in(pictures["sha1"], known["sha1"]))
    at = pictures.column_names.index("fingerprint")
    return pictures.set_column(at, "fingerprint", pc.coalesce(pictures["fingerprint"], found))
