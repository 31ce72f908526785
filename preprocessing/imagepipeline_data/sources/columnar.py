"""Parquet and Avro files, a few rows at a time. Nested fields are named with dots."""

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage import Location

_BUFFER_BYTES = 1 << 20
_FEWEST_PICTURES_AT_ONCE, _MOST_PICTURES_AT_ONCE = 16, 256
_CELLS_AT_ONCE = 4096
_AVRO_ROWS_LOOKED_AT = 1000  # Each brings its picture along.
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Place(NamedTuple):
    """Where a row is: in Parquet its number, and in Avro its block's offset and its number in the block."""

    offset: int
    row: int = 0


class _Parquet:
    def __init__(self, stream: BinaryIO) -> None:
        import pyarrow.parquet as pq

        # Without these two, a whole row group of pictures is held at once.
        self._file = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        kinds = dict(self._leaves(self._file.schema_arrow))
        self.names = list(kinds)
        self.short_names = [
            name for name, kind in kinds.items() if not re.search("binary|list|map", str(kind))
        ]
        self.cheap_rows: int | None = None
        self.metadata: dict[bytes, bytes] = self._file.schema_arrow.metadata or {}
        self._groups = [self._file.metadata.row_group(at) for at in range(self._file.num_row_groups)]
        self.starts = list(itertools.accumulate((group.num_rows for group in self._groups), initial=0))

    def _leaves(self, fields: Iterable[pa.Field]) -> Iterator[tuple[str, pa.DataType]]:
        for field in fields:
            if pa.types.is_struct(field.type):
                yield from ((f"{field.name}.{name}", kind) for name, kind in self._leaves(field.type))
            else:
                yield field.name, field.type

    def rows(self, names: Sequence[str], part: range | None) -> Iterator[tuple[Place, list[Any]]]:
        numbers = part or range(self.starts[-1])
        rows = self._cells(names, numbers, _CELLS_AT_ONCE) if names else itertools.repeat(())
        yield from ((Place(number), list(row)) for number, row in zip(numbers, rows, strict=False))

    def values(self, name: str, places: Iterable[Place]) -> Iterator[Any]:
        rows: Iterator[tuple[Any, ...]] = iter(())
        position = end = 0
        for number, _ in places:
            if number >= self.starts[-1]:
                yield None
                continue
            if not position <= number < end:
                at = bisect.bisect_right(self.starts, number) - 1
                position, end, group = number, self.starts[at + 1], self._groups[at]
                fitting = _BUFFER_BYTES * group.num_rows // max(group.total_byte_size, 1)
                at_once = min(max(fitting, _FEWEST_PICTURES_AT_ONCE), _MOST_PICTURES_AT_ONCE)
                rows = self._cells([name], range(number, end), at_once)
            yield next(itertools.islice(rows, number - position, None))[0]
            position = number + 1

    def _cells(self, names: Sequence[str], numbers: range, at_once: int) -> Iterator[tuple[Any, ...]]:
        """Yields the rows from the first of `numbers` to the end of the group that has the last."""
        first = bisect.bisect_right(self.starts, numbers.start) - 1
        groups = list(range(first, bisect.bisect_left(self.starts, numbers.stop)))
        unwanted = numbers.start - self.starts[first]
        for batch in self._file.iter_batches(at_once, groups, list(set(names)), use_threads=False):
            if unwanted < len(batch):
                table = pa.Table.from_batches([batch.slice(max(unwanted, 0))])
                while any(pa.types.is_struct(kind) for kind in table.schema.types):
                    table = table.flatten()
                yield from zip(*(table[name].to_pylist() for name in names), strict=True)
            unwanted -= len(batch)


class _Avro:
    def __init__(self, stream: BinaryIO) -> None:
        import fastavro

        self._stream = stream
        self._blocks: Any = fastavro.block_reader(stream)
        self._paths = {".".join(path): path for path in self._leaves(self._blocks.writer_schema)}
        self.names = self.short_names = list(self._paths)
        self.cheap_rows: int | None = _AVRO_ROWS_LOOKED_AT
        self.metadata: dict[bytes, bytes] = {}
        self.starts: list[int] = []

    def _leaves(self, schema: Any) -> Iterator[tuple[str, ...]]:
        choices = schema if isinstance(schema, list) else [schema]
        record = next((one for one in choices if isinstance(one, dict) and one["type"] == "record"), None)
        if record is None:
            yield ()
        else:
            for field in record["fields"]:
                yield from ((field["name"], *path) for path in self._leaves(field["type"]))

    def _cell(self, row: Any, name: str) -> Any:
        for part in self._paths[name]:
            row = row and row[part]
        return row

    def rows(self, names: Sequence[str], part: range | None) -> Iterator[tuple[Place, list[Any]]]:
        import fastavro

        assert part is None
        self._stream.seek(0)
        for block in fastavro.block_reader(self._stream):
            for index, row in enumerate(block):
                yield Place(block.offset, index), [self._cell(row, name) for name in names]

    def values(self, name: str, places: Iterable[Place]) -> Iterator[Any]:
        for offset, neighbours in itertools.groupby(places, lambda place: place.offset):
            self._stream.seek(offset)
            rows = list(next(iter(self._blocks)))
            yield from (self._cell(rows[index], name) for _, index in neighbours)


class DamagedTable(UserError):
    """A Parquet or Avro file is not whole."""


class Table:
    """An open file. Hive-style folders above it, such as `label=cat`, count as columns."""

    def __init__(self, file: Location, stream: BinaryIO) -> None:
        self._file = file
        reader = _FORMATS.get(stream.read(4))
        if reader is None:
            raise DamagedTable(
                f"{file} is neither Parquet nor Avro. Give a pattern such as *.parquet to leave it out."
            )
        stream.seek(0)
        with self._blaming_the_file():
            self._reader = reader(stream)
        pairs = (folder.split("=", 1) for folder in file.parent.path.split("/") if "=" in folder)
        self._partition = {
            name: None if value == _HIVE_NULL else unquote(value)
            for name, value in pairs
            if name not in self._reader.names
        }
        self.names, self.metadata = [*self._reader.names, *self._partition], self._reader.metadata
        self.short_names = [*self._reader.short_names, *self._partition]
        """Those of the columns that may hold a word or a number."""
        self.cheap_rows = self._reader.cheap_rows
        """How many rows of those are quickly read. None for all."""
        self.starts = self._reader.starts
        """The first row of each row group, and then the number of rows. Avro has none."""

    def rows(self, names: Sequence[str], part: range | None = None) -> Iterator[tuple[Place, list[Any]]]:
        stored = [name for name in names if name not in self._partition]
        with self._blaming_the_file():
            for place, cells in self._reader.rows(stored, part):
                row = self._partition | dict(zip(stored, cells, strict=True))
                yield place, [row[name] for name in names]

    def values(self, name: str, places: Iterable[Place]) -> Iterator[Any]:
        """One column's cells at some places. Going forwards is fast, and other blocks are never read."""
        with self._blaming_the_file():
            yield from self._reader.values(name, places)

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (RetriableError, MemoryError):
            raise
        except Exception as error:  # Each format and each compression has error types of its own.
            if isinstance(error, OSError) and error.errno:  # pyarrow's, for bad bytes, has no number.
                raise
            raise DamagedTable(f"{self._file} is cut short or damaged ({error}). Write it again.") from error


_FORMATS: dict[bytes, type[_Parquet | _Avro]] = {b"PAR1": _Parquet, b"Obj\x01": _Avro}


def is_table(start: bytes) -> bool:
    return start[:4] in _FORMATS


@contextmanager
def open_table(file: Location) -> Iterator[Table]:
    with file.open() as stream:
        yield Table(file, stream)
