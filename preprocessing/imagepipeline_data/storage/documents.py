"""JSON and Parquet as the store keeps them: with a format version and a checksum, which reading checks.

The checksum is the CRC-32 of the whole file, taken while its own eight hex digits are zeros. It lies inside
the file, which so stays ordinary JSON or Parquet. Files of format 1 have none.
"""

from __future__ import annotations

import io
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.damage import Damaged, read_stored
from imagepipeline_data.storage.location import Location

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT_VERSION = 3
EXPORTED_FORMAT = 1
"""Of the tables that leave the store, which users may edit and which carry no checksum."""

_BLANK = "00000000"
_JSON_HEAD = re.compile(rb'\{\n "format": \d+,\n "checksum": "')
_PARQUET_STAMP = b"imagepipeline.format"
_PARQUET_CHECKSUM = b"imagepipeline.checksum"
_PARQUET_MARK = _PARQUET_CHECKSUM + b"\x18\x08"  # In the footer's Thrift: "a text of 8 bytes follows".
_GROUP_ROWS = 8192  # The writer holds a group several times over.

Json = dict[str, Any]

IF_ANY = Field(exclude_if=lambda value: value is None)
"""Annotates a field of a Document that is left out, not null, when it has no value."""


class Document(BaseModel):
    """The typed content of a stored JSON file. Fields that a later release adds are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")

    @classmethod
    def read(cls, file: Location) -> Self:
        return cls.parse(read_json(file), file)

    @classmethod
    def parse(cls, content: Json, origin: Location) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise Damaged.of(origin, f'its "{field}" is missing or wrong') from None

    def as_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True)

    def encode(self) -> bytes:
        return encode_json(self.as_json())


def encode_json(content: Mapping[str, Any]) -> bytes:
    data = json.dumps({"format": FORMAT_VERSION, "checksum": _BLANK, **content}, indent=1).encode()
    return _sealed(data, data.index(_BLANK.encode()))


def write_json(file: Location, content: Mapping[str, Any]) -> None:
    file.write_bytes(encode_json(content))


def decode_json(data: bytes, origin: Location) -> Json:
    if head := _JSON_HEAD.match(data):
        _check_seal(data, head.end(), origin)
    try:
        content: Json = json.loads(data)
        version = int(content.pop("format"))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Damaged.of(origin, "it is not the JSON that was written" if data else "it is empty") from None
    _check_version(version, bool(head), origin)
    content.pop("checksum", None)
    return content


def read_json(file: Location) -> Json:
    return decode_json(read_stored(file), file)


def exported(schema: pa.Schema) -> pa.Schema:
    """The schema to write with, for a Parquet file that leaves the store."""
    return schema.with_metadata({**(schema.metadata or {}), _PARQUET_STAMP: str(EXPORTED_FORMAT)})


def encode_table(table: pa.Table) -> bytes:
    import pyarrow.parquet as pq

    metadata = {**(table.schema.metadata or {}), _PARQUET_STAMP: str(FORMAT_VERSION)}
    metadata.pop(_PARQUET_CHECKSUM, None)
    table, stream = table.replace_schema_metadata(metadata), io.BytesIO()
    with pq.ParquetWriter(stream, table.schema, compression="zstd") as writer:
        writer.write_table(table, row_group_size=_GROUP_ROWS)
        writer.add_key_value_metadata({_PARQUET_CHECKSUM: _BLANK})
    data = stream.getvalue()
    return _sealed(data, data.rindex(_PARQUET_MARK) + len(_PARQUET_MARK))


def write_table(file: Location, table: pa.Table) -> None:
    file.write_bytes(encode_table(table))


def decode_table(data: bytes, origin: Location, columns: Sequence[str] | None = None) -> pa.Table:
    """Checks and reads a stored table. Columns that it lacks are left out."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if (mark := data.rfind(_PARQUET_MARK)) >= 0:
        _check_seal(data, mark + len(_PARQUET_MARK), origin)
    try:
        parquet = pq.ParquetFile(pa.BufferReader(data))
        _check_version(int(parquet.schema_arrow.metadata[_PARQUET_STAMP]), mark >= 0, origin)
        return parquet.read(columns, use_threads=False)  # Each thread's allocator would keep what it frees.
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
        raise Damaged.of(origin, "it is not the table that was written" if data else "it is empty") from None


def read_table(file: Location, columns: Sequence[str] | None = None) -> pa.Table:
    return decode_table(read_stored(file), file, columns)


def _checksum(data: bytes, at: int) -> bytes:
    view = memoryview(data)
    crc = zlib.crc32(_BLANK.encode(), zlib.crc32(view[:at]))
    return b"%08x" % zlib.crc32(view[at + len(_BLANK) :], crc)


def _sealed(data: bytes, at: int) -> bytes:
    view = memoryview(data)
    return b"".join((view[:at], _checksum(data, at), view[at + len(_BLANK) :]))


def _check_seal(data: bytes, at: int, origin: Location) -> None:
    if data[at : at + len(_BLANK)] != _checksum(data, at):
        raise Damaged.of(origin)


def _check_version(version: int, is_sealed: bool, origin: Location) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{origin} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade ImagePipeline."
        )
    if version != 1 and not is_sealed:
        raise Damaged.of(origin, "it has lost its checksum")
