"""JSON and Parquet as the store keeps them: stamped with a format version, which reading checks."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.location import Location

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT_VERSION = 1
_PARQUET_STAMP = b"imagepipeline.format"
_GROUP_ROWS = 8192  # The writer holds a group several times over.

Document = dict[str, Any]


def encode_json(document: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT_VERSION, **document}, indent=1).encode()


def write_json(file: Location, document: Mapping[str, Any]) -> None:
    file.write_bytes(encode_json(document))


def read_json(file: Location) -> Document:
    document: Document = json.loads(file.read_bytes())
    _check_version(document.pop("format"), file)
    return document


def stamped(schema: pa.Schema) -> pa.Schema:
    """The schema to write with, for a Parquet file that is streamed instead of encoded whole."""
    return schema.with_metadata({**(schema.metadata or {}), _PARQUET_STAMP: str(FORMAT_VERSION)})


def encode_table(table: pa.Table) -> bytes:
    _write_parquet(stream := io.BytesIO(), table)
    return stream.getvalue()


def _write_parquet(stream: BinaryIO, table: pa.Table) -> None:
    import pyarrow.parquet as pq

    table = table.replace_schema_metadata(stamped(table.schema).metadata)
    pq.write_table(table, stream, compression="zstd", row_group_size=_GROUP_ROWS)


def decode_table(data: bytes, origin: Location, columns: Sequence[str] | None = None) -> pa.Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(pa.BufferReader(data))
    _check_version(int(parquet.schema_arrow.metadata[_PARQUET_STAMP]), origin)
    return parquet.read(columns, use_threads=False)  # Each thread's allocator would keep what it frees.


def write_table(file: Location, table: pa.Table) -> None:
    with file.create() as stream:
        _write_parquet(stream, table)


def read_table(file: Location, columns: Sequence[str] | None = None) -> pa.Table:
    return decode_table(file.read_bytes(), file, columns)


def _check_version(version: int, file: Location) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{file} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade ImagePipeline."
        )
