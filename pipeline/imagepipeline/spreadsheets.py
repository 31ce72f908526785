"""CSV files that are safe to open in a spreadsheet, whatever a picture, class or author is called."""

import csv
import io
from collections.abc import Iterator

import pyarrow as pa

from imagepipeline_data.storage import Location

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    """Marks with an apostrophe what a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


def write_csv(file: Location, table: pa.Table) -> None:
    # Excel takes a file without a byte-order mark for the local code page.
    with io.TextIOWrapper(file.create(), encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(table.column_names)
        writer.writerows(_rows(table))


def _rows(table: pa.Table) -> Iterator[list[object]]:
    for batch in table.to_batches(4096):
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            yield [as_text(cell) if isinstance(cell, str) else cell for cell in row]
