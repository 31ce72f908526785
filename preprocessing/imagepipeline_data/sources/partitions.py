"""A partition: a stretch of a source, which a process on another host can list and hash by itself."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.files import SourceFile
from imagepipeline_data.sources.hashes import stamp_of, with_hashes
from imagepipeline_data.sources.layouts.containers import SETTINGS, Containers, kind_of, list_containers
from imagepipeline_data.sources.listing import SCHEMA, Record, Request, records_of, table_of, with_column
from imagepipeline_data.sources.paths import UNLOCATED, Finders
from imagepipeline_data.sources.selection import are_excluded
from imagepipeline_data.sources.settings import SPLIT_KEYS
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import encode_table
from imagepipeline_data.storage.layout import HASHES


@dataclass(frozen=True)
class Partition:
    """Records, or the files that have the pictures inside. Equal partitions hold equal pictures.

    For that, a row has a file's `uri` and, in `member`, its stamp, or else a fetched picture's `sha1`.
    """

    table: pa.Table

    @classmethod
    def of_records(cls, records: Iterable[Record]) -> Partition:
        return cls(table_of(records))

    @classmethod
    def of_files(cls, settings: Containers, files: Sequence[SourceFile]) -> Partition:
        # The source's other files have no say in what these hold.
        own = settings.model_copy(update=dict.fromkeys(SPLIT_KEYS, ()) | {"path": (files[0].location.uri,)})
        table = table_of(map(_record_of, files))
        return cls(table.replace_schema_metadata({kind_of(settings): own.model_dump_json()}))

    @property
    def key(self) -> str:
        """It stands for the pictures only once the partition is `located`."""
        plain = self.table.cast(SCHEMA).combine_chunks()  # As it was before it travelled in a file.
        return key_of(hashlib.sha256(encode_table(plain)).hexdigest(), self._containers)

    @property
    def _containers(self) -> Containers | None:
        stored = self.table.schema.metadata or {}
        kind = next((kind for kind in SETTINGS if kind.encode() in stored), None)
        return SETTINGS[kind].model_validate_json(stored[kind.encode()]) if kind else None

    def located(self, finders: Finders) -> Partition:
        """Looks up the remote files of a manifest's rows, which the submitter has left to a worker."""
        if UNLOCATED not in self.table["reader"].unique().to_pylist():
            return self
        return Partition.of_records(finders.located(records_of(self.table)))

    def within_reach(self, finders: Finders) -> Partition | None:
        """Returns it `located` if this host sees the listed files, and not others at their paths."""
        try:
            partition = self.located(finders)
            files = partition.table.filter(pc.field("reader") == "file").select(["uri", "member"])
            files = files.drop_null().to_pylist()
            # Hosts differ in their disks, but a remote file system shows them all the same.
            local = [file for file in files if Location.parse(file["uri"]).is_local]
            tried = (*files[:1], *local, *files[-1:])
            return partition if all(_is_unchanged(file["uri"], file["member"]) for file in tried) else None
        except (OSError, UserError, RetriableError):  # This host may lack the credentials.
            return None

    def listed(self, request: Request, excluded: pa.Array) -> pa.Table:
        """Returns the records with their hashes, but with nothing to read for `excluded` keys."""
        if not (settings := self._containers):
            first = self.table["uri"].drop_null()[:1].to_pylist()
            folder = HASHES.at(request.store, key_of("partition", first))
            return with_hashes(blanked(self.table, excluded), request.store, folder)
        _refuse_changes(files := [*map(_file_of, records_of(self.table))])
        listing = list_containers(settings, request, f"source.{kind_of(settings)}", files)
        _refuse_changes(files)
        return blanked(listing.records, excluded)


def blanked(records: pa.Table, excluded: pa.Array) -> pa.Table:
    """The rows stay, since their keys may be repeated in other partitions."""
    is_excluded = are_excluded(records, excluded)
    for name, value in {"sha1": None, "uri": None, "error": "it is excluded"}.items():
        records = with_column(records, name, pc.if_else(is_excluded, value, records[name]))
    return records


def _record_of(file: SourceFile) -> Record:
    """Part of a file has its rows in `offset` and `length`."""
    record = Record(file.name, uri=file.location.uri, member=file.stamp, split=file.split)
    return record._replace(offset=file.rows.start, length=len(file.rows)) if file.rows else record


def _file_of(record: Record) -> SourceFile:
    rows = range(record.offset or 0, (record.offset or 0) + record.length) if record.length else None
    return SourceFile(Location.parse(str(record.uri)), record.key, str(record.member), record.split, rows)


def _is_unchanged(uri: str, stamp: str) -> bool:
    return (entry := Location.parse(uri).stat()) is not None and stamp_of(entry) == stamp


def _refuse_changes(files: Iterable[SourceFile]) -> None:
    """The rows of two states of a file could hold a picture twice, or not at all."""
    for file in files:
        if not _is_unchanged(file.location.uri, file.stamp):
            raise RetriableError(f"{file.location} has changed since the run began. Try again.")
