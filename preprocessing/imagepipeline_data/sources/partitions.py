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
from imagepipeline_data.sources.listing import Record, Request, records_of, table_of, with_column
from imagepipeline_data.sources.selection import are_excluded
from imagepipeline_data.sources.settings import SPLIT_KEYS, TableSettings, TfrecordSettings
from imagepipeline_data.sources.table import list_table
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import encode_table
from imagepipeline_data.storage.layout import HASHES

_TABLE, _TFRECORDS = b"table", b"tfrecords"


@dataclass(frozen=True)
class Partition:
    """Records without their hashes, or the files that have the pictures inside.

    Either way a row has a file's `uri` and, in `member`, its stamp. So equal partitions hold equal pictures.
    """

    table: pa.Table

    @classmethod
    def of_records(cls, records: Iterable[Record]) -> Partition:
        return cls(table_of(records))

    @classmethod
    def of_files(cls, settings: TableSettings | TfrecordSettings, files: Sequence[SourceFile]) -> Partition:
        # The source's other files have no say in what these hold.
        own = settings.model_copy(update=dict.fromkeys(SPLIT_KEYS, ()) | {"path": (files[0].location.uri,)})
        kind = _TABLE if isinstance(settings, TableSettings) else _TFRECORDS
        return cls(table_of(map(_record_of, files)).replace_schema_metadata({kind: own.model_dump_json()}))

    @property
    def key(self) -> str:
        return key_of(hashlib.sha256(encode_table(self.table)).hexdigest())

    @property
    def is_in_reach(self) -> bool:
        """Whether this host sees the files that were listed, and not others at their paths."""
        files = self.table.select(["uri", "member"]).drop_null().to_pylist()
        local = [file for file in files if Location.parse(file["uri"]).is_local]
        try:  # Hosts differ in their disks, but a remote file system shows them all the same.
            return all(
                _is_unchanged(file["uri"], file["member"]) for file in [*files[:1], *local, *files[-1:]]
            )
        except (OSError, UserError, RetriableError):  # This host may lack the credentials.
            return False

    def listed(self, request: Request, excluded: pa.Array) -> pa.Table:
        """Returns the records with their hashes, but with nothing to read for `excluded` keys."""
        settings = self.table.schema.metadata or {}
        if _TABLE not in settings and _TFRECORDS not in settings:
            folder = HASHES.at(
                request.store, key_of("partition", self.table["uri"].drop_null()[:1].to_pylist())
            )
            return with_hashes(_blanked(self.table, excluded), request.store, folder)
        files = [*map(_file_of, records_of(self.table))]
        _refuse_changes(files)
        if _TABLE in settings:
            listing = list_table(TableSettings.model_validate_json(settings[_TABLE]), request, files=files)
        else:
            from imagepipeline_data.sources.tfrecords import list_tfrecords

            listing = list_tfrecords(
                TfrecordSettings.model_validate_json(settings[_TFRECORDS]), request, files=files
            )
        _refuse_changes(files)
        return _blanked(listing.records, excluded)


def _blanked(records: pa.Table, excluded: pa.Array) -> pa.Table:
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
