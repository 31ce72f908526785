"""Rows under a header, from CSV, TSV, JSON, a workbook, Parquet or Avro. The content tells which."""

import csv
import io
import itertools
import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.coco import coco_rows
from imagepipeline_data.sources.columnar import is_table, open_table
from imagepipeline_data.sources.columns import plain_name
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.workbooks import workbook_as_csv
from imagepipeline_data.storage import Location
from imagepipeline_data.text import text_from

DELIMITERS = ",;\t|"
_HEADER_LINES = 50
_COPIED_AT_ONCE, _LONGEST_LINE = 1 << 20, 16 << 20
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_FENCE = re.compile(r"^```\w*[ \t]*$", re.MULTILINE)  # Left by copying from a chat or a README.
_JSON = re.compile(r'\s*(//.*\s*)*(\[\s*)?\{\s*"')

MAX_CELL = 131_072
"""Characters. It is the limit of Python's `csv`."""
CELL_LIMIT = f"A cell may have at most {MAX_CELL:,} characters. Shorten it, or delete its column."

Rows = Iterator[tuple[str, list[Any]]]
"""Where each row is, as in `line 7`, and its cells."""


@dataclass(frozen=True)
class Sheet:
    file: Location
    names: list[str]
    rows: Callable[[Sequence[str]], Rows]
    """Reads the named columns."""
    encoding: str = "utf-8"
    has_header: bool = True
    """False when no line of a delimited file has an expected name, so that `names` is just its first line."""
    text: str = ""
    """Of a delimited file."""
    dialect: str | None = None
    """What it was recognised as, if it is no plain manifest."""
    lists_unlabelled: bool = False
    """Whether its kind also has rows for the pictures that nobody has labelled yet."""
    doubts: tuple[Doubt, ...] = ()


def open_sheet(file: Location, expected: Sequence[Collection[str]], encoding: str | None = None) -> Sheet:
    """`expected` has the likely names of each column, by which the header is told from a title above it.

    The first is the column that names the pictures.
    """
    with file.open() as stream:
        start = stream.read(4)
    if is_table(start):
        return _table(file)
    plain = [{plain_name(name) for name in names} for names in expected]
    if start in _WORKBOOKS:
        return _delimited(file, workbook_as_csv(file, plain[0]), plain, "utf-8")
    text, encoding = (_decoded(file, encoding), encoding) if encoding else text_from(file.read_bytes())
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "```" in text:  # This is a hundred times faster than the pattern.
        text = _FENCE.sub("", text)
    if _JSON.match(text):
        if pictures := coco_rows(file, text):
            return replace(sheet_of(file, pictures), encoding=encoding, dialect="COCO-style JSON")
        return Sheet(file, *_json(file, text), encoding)
    return _delimited(file, text, plain, encoding)


def sheet_of(file: Location, objects: dict[str, dict[str, Any]]) -> Sheet:
    """Takes each row's cells by name, under its place."""

    def rows(names: Sequence[str]) -> Rows:
        return ((place, [cells.get(name) for name in names]) for place, cells in objects.items())

    return Sheet(file, list(dict.fromkeys(name for cells in objects.values() for name in cells)), rows)


def flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """Names nested fields with dots. One that occurs several times has a list of its values."""
    cells = defaultdict(list)
    pending = deque(fields.items())
    while pending:
        name, value = pending.popleft()
        if isinstance(value, dict):
            pending += ((f"{name}.{key}", each) for key, each in value.items())
        elif isinstance(value, list):
            pending += ((name, each) for each in value)
        else:
            cells[name].append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in cells.items()}


def lines_of(file: Location, text: str) -> Iterator[str]:
    """Yields the lines with their ends. It copies a little at a time, so the first ones come at once."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _COPIED_AT_ONCE) + 1 or len(text)
        last = max(start, text.rfind("\n", start, end - 1) + 1)
        if end - last > _LONGEST_LINE:
            number = text.count("\n", 0, last) + 1
            raise UserError(f"{file}, line {number}: it has {end - last:,} characters. {CELL_LIMIT}")
        yield from io.StringIO(text[start:end])
        start = end


def _decoded(file: Location, encoding: str) -> str:
    try:
        return file.read_bytes().decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        line = before.replace("\r\n", "\n").replace("\r", "\n").count("\n") + 1
        raise UserError(
            f"{file}, line {line}: the byte 0x{error.object[error.start]:02X} is not {encoding}. "
            "Correct that line, or source.manifest.encoding."
        ) from None


def _table(file: Location) -> Sheet:
    def rows(names: Sequence[str]) -> Rows:
        with open_table(file) as table:
            yield from ((f"row {number}", cells) for number, (_, cells) in enumerate(table.rows(names), 1))

    with open_table(file) as table:
        return Sheet(file, table.names, rows)


def _json(file: Location, text: str) -> tuple[list[str], Callable[[Sequence[str]], Rows]]:
    def parse(part: str, first_line: int) -> Any:
        try:
            return json.loads(part)
        except (ValueError, RecursionError) as error:
            line = first_line + getattr(error, "lineno", 1) - 1
            problem = getattr(error, "msg", error)
            raise UserError(
                f"{file}, line {line}: this is not JSON ({problem}). Give a list of objects, or one a line."
            ) from None

    def objects() -> Iterator[tuple[str, dict[str, Any]]]:
        if text.lstrip().startswith("["):
            values = ((f"item {number}", value) for number, value in enumerate(parse(text, 1), 1))
        elif re.match(r"\s*\{[ \t]*\n", text):  # One object, over several lines.
            values = (("line 1", value) for value in [parse(text, 1)])
        else:
            lines = enumerate(io.StringIO(text), 1)
            values = ((f"line {at}", parse(line.rstrip(), at)) for at, line in lines if line.strip())
        for place, value in values:
            if not isinstance(value, dict):
                raise UserError(
                    f'{file}, {place}: give an object, as in {{"path": "a.jpg", "label": "cat"}}.'
                )
            # Label Studio's tasks are read as they are.
            is_nested = "data" not in value and any(isinstance(each, dict | list) for each in value.values())
            yield place, flattened(value) | value if is_nested else value

    def rows(names: Sequence[str]) -> Rows:
        return ((place, [value.get(name) for name in names]) for place, value in objects())

    return list(dict.fromkeys(name for _, value in objects() for name in value)), rows


def _delimited(file: Location, text: str, expected: list[set[str]], encoding: str) -> Sheet:
    top = [line.removesuffix("\n") for line in itertools.islice(lines_of(file, text), _HEADER_LINES)]
    guesses = [
        (sum(not names.isdisjoint(map(plain_name, cells)) for names in expected), at, delimiter, cells)
        for at, line in enumerate(top)
        for delimiter in DELIMITERS
        if any(cells := cells_of(line, delimiter))
    ]
    if not guesses:
        return Sheet(file, [], lambda names: iter(()), encoding, has_header=False)
    # The line with the most expected names; of equals, the one that has the most cells and comes first.
    matched, header_at, delimiter, header = max(guesses, key=lambda one: (one[0], len(one[3]), -one[1]))
    if len(header) == 1:
        delimiter = "\t"  # A lone column may have commas without quotes.

    def rows(names: Sequence[str]) -> Rows:
        positions = [header.index(name) for name in names]
        for number, cells in split_lines(file, text, header_at + 1, delimiter):
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(
                    f"{file}, line {number}: there are {len(cells)} cells under {len(header)} column names. "
                    f"Put quotes around a value that has a {delimiter!r} in it."
                )
            # Files that were joined end to end repeat their header.
            if any(map(str.strip, cells)) and [cell.strip() for cell in cells] != header:
                yield f"line {number}", [cells[at] if at < len(cells) else None for at in positions]

    return Sheet(file, header, rows, encoding, has_header=matched > 0, text=text)


def cells_of(line: str, delimiter: str) -> list[str]:
    start = line[: csv.field_size_limit()]
    return [
        cell.strip() for cell in next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), [])
    ]


def split_lines(file: Location, text: str, skipped: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.islice(lines_of(file, text), skipped, None)
    # Unless strict, a quote that is never closed would swallow the rest of the file in silence.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = skipped + 1
    try:
        for cells in reader:
            yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        # A cell that runs over several lines is far more likely to lack its closing quote.
        if "field limit" in str(error) and number == skipped + reader.line_num:
            raise UserError(f"{file}, line {number}: a cell is too long. {CELL_LIMIT}") from None
        raise UserError(
            f"{file}, line {number}: a quote is out of place or never closed ({error})."
        ) from None
