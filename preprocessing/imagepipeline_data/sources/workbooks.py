"""Excel and OpenDocument workbooks."""

import csv
import io
from collections.abc import Collection
from typing import TYPE_CHECKING

from imagepipeline_data.errors import UserError, some_of
from imagepipeline_data.sources.columns import plain_name
from imagepipeline_data.sources.words import names_a_picture, text_of
from imagepipeline_data.storage import Location

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_TOP_ROWS = 50
_TAB = "sheet"

Grid = list[list[str]]


def workbook_as_csv(file: Location, paths: Collection[str]) -> str:
    """Returns the tab that lists pictures. Several with one header are joined, and gain the column `sheet`.

    `paths` has the plain names that the column of pictures may have.
    """
    tabs = _tabs(file)
    with_files = {
        name: rows
        for name, rows in tabs.items()
        if any(names_a_picture(cell) for row in rows[:_TOP_ROWS] for cell in row)
    }
    headers = {
        name: at for name, rows in (with_files or tabs).items() if (at := _header(rows, paths)) is not None
    }
    names = list(with_files or headers or tabs)[: None if with_files or headers else 1]
    rows = tabs[names[0]] if names else []
    if len(names) > 1:
        if len(headers) < len(names) or len({tuple(tabs[name][at]) for name, at in headers.items()}) > 1:
            raise UserError(
                f"{file} lists pictures under different headers in the tabs {some_of(names)}. Give them one "
                "header, or save the tab that is meant as a file of its own."
            )
        rows = [[*rows[headers[names[0]]], _TAB]]
        rows += ([*row, name] for name, at in headers.items() for row in tabs[name][at + 1 :] if any(row))
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def _tabs(file: Location) -> dict[str, Grid]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    data = file.read_bytes()
    is_excel = b"opendocument" not in data[:128]  # Calamine 0.12 reads only Excel's merged cells.
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=is_excel) for name in names]
            return {sheet.name: rows for sheet in sheets if (rows := _grid(sheet, is_excel))}
    except CalamineError as error:
        raise UserError(
            f"{file} cannot be read as a workbook ({error}). Save the sheet as CSV, and give that file."
        ) from None


def _grid(sheet: "CalamineSheet", has_merges: bool) -> Grid:
    """A cell that is merged over several rows, as a label may be, counts for each."""
    rows = [[text_of(cell) or "" for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _header(rows: Grid, paths: Collection[str]) -> int | None:
    """Returns the place of the fullest row that names a column of pictures."""
    fitting = [
        at for at, row in enumerate(rows[:_TOP_ROWS]) if any(plain_name(cell) in paths for cell in row)
    ]
    return max(fitting, key=lambda at: sum(map(bool, rows[at])), default=None)
