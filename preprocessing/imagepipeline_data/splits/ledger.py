"""The append-only record of which split each picture of a model went to, removed pictures included."""

import json
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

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
_CLASSES = b"classes"


def ledger_journal(store: Store, name: str) -> MirroredJournal:
    return MirroredJournal(store, LEDGERS.at(store, name), ".parquet")


@dataclass(frozen=True)
class Ledger:
    journal: MirroredJournal
    length: int
    pictures: pa.Table
    classes: tuple[str, ...]
    """In the order of the latest dataset."""

    @classmethod
    def read(cls, store: Store, name: str) -> "Ledger":
        journal = ledger_journal(store, name)
        entries = [read_table(entry) for entry in journal.entries()]
        classes = json.loads(entries[-1].schema.metadata[_CLASSES]) if entries else []
        return cls(journal, len(entries), pa.concat_tables([SCHEMA.empty_table(), *entries]), tuple(classes))

    def append(self, arrivals: pa.Table, classes: tuple[str, ...]) -> bool:
        """Records new pictures. Returns False if another run was first: decide the splits again."""
        if not len(arrivals) and classes == self.classes:
            return True
        entry = arrivals.cast(SCHEMA).replace_schema_metadata({_CLASSES: json.dumps(classes)})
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
