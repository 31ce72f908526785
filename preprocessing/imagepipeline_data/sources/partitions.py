"""A partition: a stretch of a source, which a process on another host can list and hash by itself."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.files import SourceFile
from imagepipeline_data.sources.hashes import stamp_of, with_hashes
from imagepipeline_data.sources.layouts.containers import SETTINGS, Containers, kind_of, list_containers
from imagepipeline_data.sources.listing import SCHEMA, Record, Request, records_of, table_of
from imagepipeline_data.sources.paths import UNLOCATED, Finders
from imagepipeline_data.sources.settings import SPLIT_KEYS
from imagepipeline_data.sources.subfolders import FOLDER
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import encode_table
from imagepipeline_data.storage.layout import HASHES
from imagepipeline_data.storage.location import are_in_reach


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
        return key_of(hashlib.sha256(encode_table(plain)).hexdigest(), self.containers)

    @property
    def containers(self) -> Containers | None:
        """How to read the files, if they have the pictures inside."""
        stored = self.table.schema.metadata or {}
        kind = next((kind for kind in SETTINGS if kind.encode() in stored), None)
        return SETTINGS[kind].model_validate_json(stored[kind.encode()]) if kind else None

    @property
    def readers(self) -> set[str]:
        return set(self.table["reader"].unique().to_pylist())

    def located(self, finders: Finders) -> Partition:
        """Looks up the remote files of a manifest's rows, which the submitter has left to a worker."""
        if UNLOCATED not in self.readers:
            return self
        return Partition.of_records(finders.located(records_of(self.table)))

    def within_reach(self, finders: Finders) -> Partition | None:
        """Returns it `located` if this host sees the listed files, and not others at their paths."""
        try:
            partition = self.located(finders)
            rows, reader = partition.table.select(["reader", "uri", "member"]).drop_null(), pc.field("reader")
            files = rows.filter(reader.isin(["file", FOLDER])).to_pylist()
            # Hosts differ in their disks, but a remote file system shows them all the same.
            local = [file for file in files if Location.parse(file["uri"]).is_local]
            are_same = all(
                _is_unchanged(each["uri"], each["member"]) for each in (*files[:1], *local, *files[-1:])
            )
            holders = partition.table.filter(reader.isin(["table", "tfrecord", "hdf5"]))["uri"]
            return partition if are_same and are_in_reach(holders.drop_null().unique().to_pylist()) else None
        except (OSError, UserError, RetriableError):  # This host may lack the credentials.
            return None

    def listed(self, request: Request) -> pa.Table:
        """Returns the pictures' records, with their hashes."""
        if not (settings := self.containers):
            first = self.table["uri"].drop_null()[:1].to_pylist()
            return with_hashes(
                self.table, request.store, HASHES.at(request.store, key_of("partition", first))
            )
        with self.unchanged_files() as files:
            return list_containers(settings, request, f"source.{kind_of(settings)}", files).records

    @contextmanager
    def unchanged_files(self) -> Iterator[list[SourceFile]]:
        """The rows of two states of a file could hold a picture twice, or not at all."""
        _refuse_changes(files := [*map(_file_of, records_of(self.table))])
        yield files
        _refuse_changes(files)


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
    for file in files:
        if not _is_unchanged(file.location.uri, file.stamp):
            raise RetriableError(f"{file.location} has changed since the run began. Try again.")
