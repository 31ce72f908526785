"""JSON and Parquet as the store keeps them: with a format version and a checksum, which reading checks.

The checksum is the CRC-32 of the whole file, taken while its own eight hex digits are zeros. It lies inside
the file, which so stays ordinary JSON or Parquet. Files of format 1 have none.
"""

from __future__ import annotations

import io
import json
import mmap
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.damage import Damaged, open_stored, read_stored, required
from imagepipeline_data.storage.location import Location

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

FORMAT_VERSION = 3
EXPORTED_FORMAT = 1
"""Of the tables that leave the store, which users may edit and which carry no checksum."""

_BLANK = "00000000"
_JSON_HEAD = re.compile(rb'\{\n "format": \d+,\n "checksum": "')
_PARQUET_STAMP = b"imagepipeline.format"
_PARQUET_CHECKSUM = b"imagepipeline.checksum"
_PARQUET_MARK = _PARQUET_CHECKSUM + b"\x18\x08"  # In the footer's Thrift: "a text of 8 bytes follows".
_GROUP_ROWS = 8192  # The writer holds a group several times over.
_MOST_HELD = 16 << 20
_CHUNK_BYTES = 1 << 20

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
            name = ".".join(map(str, error.errors()[0]["loc"]))
            raise Damaged.of(origin, f'its "{name}" is missing or wrong') from None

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
        _check_seal(io.BytesIO(data), head.end(), origin)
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
    (stream := io.BytesIO()).writelines(_encoded(table.schema, [table]))  # A join would hold it twice.
    return stream.getvalue()


def write_table(file: Location, table: pa.Table) -> None:
    write_blocks(file, table.schema, [table])


def write_blocks(file: Location, schema: pa.Schema, blocks: Iterable[pa.Table]) -> None:
    """Writes a table that is never whole in memory."""
    with file.create() as stream:
        stream.writelines(_encoded(schema, blocks))


def _encoded(schema: pa.Schema, blocks: Iterable[pa.Table]) -> Iterator[bytes]:
    """Yields the file a row group at a time. The checksum lies in the footer, which comes last."""
    import pyarrow.parquet as pq

    metadata = {**(schema.metadata or {}), _PARQUET_STAMP: str(FORMAT_VERSION)}
    metadata.pop(_PARQUET_CHECKSUM, None)
    buffer, crc = io.BytesIO(), 0
    with pq.ParquetWriter(buffer, schema.with_metadata(metadata), compression="zstd") as writer:
        for block in blocks:
            for start in range(0, len(block), _GROUP_ROWS):
                writer.write_table(block.slice(start, _GROUP_ROWS))
                crc = zlib.crc32(data := buffer.getvalue(), crc)
                buffer.truncate(buffer.seek(0))
                yield data
        writer.add_key_value_metadata({_PARQUET_CHECKSUM: _BLANK})
    footer = buffer.getvalue()
    yield _sealed(footer, footer.rindex(_PARQUET_MARK) + len(_PARQUET_MARK), crc)


@dataclass(frozen=True)
class StoredTable:
    """Gives any columns and rows of a table. Each read checks it, and leaves out columns that it lacks."""

    file: Location
    data: bytes | None = field(repr=False)
    """The bytes of a small file. A large one is read from the local disk, a piece at a time."""

    @classmethod
    def open(cls, file: Location, most_held: int = _MOST_HELD) -> StoredTable:
        with open_stored(file) as stream:
            if stream.seek(0, io.SEEK_END) > most_held:
                return cls(file, None)
            stream.seek(0)
            return cls(file, stream.read())

    def read(self, columns: Sequence[str] | None = None, chosen: np.ndarray | None = None) -> pa.Table:
        """`chosen` has a flag for each row. The others never take up memory."""
        import pyarrow as pa

        with self._parsed() as parquet:
            if chosen is None:
                return parquet.read(
                    columns, use_threads=False
                )  # Each thread's allocator keeps what it frees.
            parts, start = [parquet.read_row_groups([], columns, use_threads=False)], 0
            for group in range(parquet.num_row_groups):
                flags = chosen[start : (start := start + parquet.metadata.row_group(group).num_rows)]
                if flags.any():
                    parts.append(parquet.read_row_group(group, columns, use_threads=False).filter(flags))
        return pa.concat_tables(parts).combine_chunks()

    def blocks(self, column: str) -> Iterator[pa.ChunkedArray]:
        with self._parsed() as parquet:
            for group in range(parquet.num_row_groups):
                yield parquet.read_row_group(group, [column], use_threads=False)[column]

    @contextmanager
    def _parsed(self) -> Iterator[pq.ParquetFile]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self._checked() as (source, is_sealed):
            try:
                parquet = pq.ParquetFile(source, pre_buffer=False)
                _check_version(int(parquet.schema_arrow.metadata[_PARQUET_STAMP]), is_sealed, self.file)
                yield parquet
            except MemoryError:
                raise
            except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
                problem = "it is empty" if self.data == b"" else "it is not the table that was written"
                raise Damaged.of(self.file, problem) from None

    @contextmanager
    def _checked(self) -> Iterator[tuple[pa.NativeFile | BinaryIO, bool]]:
        """Yields the content, and whether it has a checksum."""
        import pyarrow as pa

        def check(stream: BinaryIO, mark: int) -> bool:
            if mark >= 0:
                _check_seal(stream, mark + len(_PARQUET_MARK), self.file)
            return mark >= 0

        if self.data is not None:
            yield pa.BufferReader(self.data), check(io.BytesIO(self.data), self.data.rfind(_PARQUET_MARK))
            return
        with required(self.file), self.file.local_copy() as path, path.open("rb") as stream:
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                mark = mapped.rfind(_PARQUET_MARK)
            yield stream, check(stream, mark)


def decode_table(data: bytes, origin: Location, columns: Sequence[str] | None = None) -> pa.Table:
    return StoredTable(origin, data).read(columns)


def read_table(
    file: Location, columns: Sequence[str] | None = None, chosen: np.ndarray | None = None
) -> pa.Table:
    return StoredTable.open(file).read(columns, chosen)


def _sealed(data: bytes, at: int, crc: int = 0) -> bytes:
    """Fills in the blank checksum at `at`. `crc` is that of whatever precedes `data` in the file."""
    return b"%b%08x%b" % (data[:at], zlib.crc32(data, crc), data[at + len(_BLANK) :])


def _check_seal(stream: BinaryIO, at: int, origin: Location) -> None:
    crc = 0
    for start in range(0, at, _CHUNK_BYTES):
        crc = zlib.crc32(stream.read(min(_CHUNK_BYTES, at - start)), crc)
    stored = stream.read(len(_BLANK))
    if stored != b"%08x" % zlib.crc32(_BLANK.encode() + stream.read(), crc):
        raise Damaged.of(origin)


def _check_version(version: int, is_sealed: bool, origin: Location) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{origin} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade ImagePipeline."
        )
    if version != 1 and not is_sealed:
        raise Damaged.of(origin, "it has lost its checksum")
