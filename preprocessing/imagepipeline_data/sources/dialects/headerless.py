"""Lists whose cells tell the columns, such as MXNet's `number class path`, AutoML's `split,path,class`."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.columns import Names, column_among
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.sheets import DELIMITERS, Rows, Sheet, cells_of, lines_of, split_lines
from imagepipeline_data.sources.words import PICTURE_SUFFIX, SPLIT_WORDS, names_a_picture

_LOOKED_AT = 200
_NO_SPLIT = ("", "unassigned")
_NUMBER = re.compile(r"-?\d+(\.\d*)?")


def translate(sheet: Sheet, wanted: Names, labelling: Labelling) -> Sheet | None:
    """A column that has no role is called `column 3`, by which the job can name it."""
    top = list(itertools.islice(lines_of(sheet.file, sheet.text), _LOOKED_AT))
    titles = 0 if sheet.has_header else len([*itertools.takewhile(_is_title, top)])
    top = [*filter(_is_row, top[titles:])]
    fitting = (
        each for each in (*DELIMITERS, " ") if top and _fits([cells_of(line, each) for line in top], each)
    )
    if not (delimiter := next(fitting, None)):
        return None

    def lines() -> Rows:
        numbered = split_lines(sheet.file, sheet.text, titles, delimiter)
        return ((f"line {number}", cells) for number, cells in numbered if _is_row("".join(cells)))

    # Every row counts, since the first ones may all be of one class or split.
    columns = [
        [cell.strip() for cell in each]
        for each in itertools.zip_longest(*(cells for _, cells in lines()), fillvalue="")
    ]
    places = _roles(columns)
    others = [at for at, cells in enumerate(columns) if any(cells) and at not in places.values()]
    places |= {f"column {at + 1}": at for at in others}
    is_labelled = "label" in wanted and not column_among(list(places), wanted["label"])
    is_list = not labelling.is_exclusive and not any(_NUMBER.fullmatch(columns[at][0]) for at in others)
    if is_labelled and len(others) > 1 and not is_list:
        raise UserError(
            f"{sheet.file} has no header, and more than a path and a label on a line. Add a first line that "
            f"names the columns, or name the labels as in `columns: {{label: column {others[0] + 1}}}`."
        )

    def cell(name: str, cells: list[str]) -> Any:
        texts = [
            _tidied(cells[at]) if at < len(cells) else ""
            for at in (others if name == "label" else [places[name]])
        ]
        if name == "split" and texts[0].lower() in _NO_SPLIT:
            return None
        return texts[0] if len(texts) == 1 else texts if any(texts) else None

    def rows(names: Sequence[str]) -> Rows:
        return ((place, [cell(name, cells) for name in names]) for place, cells in lines())

    names = [*places]
    if is_labelled and others:
        names = ["label", *(name for name in names if places[name] not in others)]
    return replace(sheet, names=names, rows=rows, has_header=False, dialect="a list without a header")


def _is_title(line: str) -> bool:
    """A title has one cell, unlike a header. So has Excel's `sep=,`."""
    text = line.strip(DELIMITERS + " \n")
    return not (re.search(f"[{DELIMITERS}]", text) or re.search(PICTURE_SUFFIX, text, re.IGNORECASE))


def _is_row(line: str) -> bool:
    return bool(line.strip(DELIMITERS + " \n")) and not line.startswith("#")


def _fits(rows: list[list[str]], delimiter: str) -> bool:
    """Returns whether one column has the pictures. A path and then its labels are left to `plain_list`."""
    places = {tuple(at for at, cell in enumerate(row) if names_a_picture(cell)) for row in rows}
    if len(places) > 1 or len(place := places.pop()) != 1:
        return False
    if delimiter == " ":  # A path and a label may have spaces of their own.
        others = (cell for row in rows for at, cell in enumerate(row) if at != place[0])
        is_plain = all(_NUMBER.fullmatch(cell) or cell.lower() in SPLIT_WORDS for cell in others)
        return is_plain and all(len(row) > 2 or (place[0] > 0 and "/" in row[-1]) for row in rows)
    return place[0] > 0 or (delimiter in ",\t" and any(sum(map(bool, row)) > 2 for row in rows))


def _roles(columns: list[list[str]]) -> dict[str, int]:
    places = {"path": next(at for at, cells in enumerate(columns) if names_a_picture(cells[0]))}
    for at, cells in enumerate(columns):
        values = {cell.lower() for cell in cells}
        if values <= {*SPLIT_WORDS, *_NO_SPLIT} and any(values):
            places.setdefault("split", at)
        elif at == 0 and len(values) == len(cells) and all(map(str.isdecimal, values)):
            places["row"] = at
        elif all(map(_NUMBER.fullmatch, values)) and not all(float(each).is_integer() for each in values):
            places.setdefault("score", at)
        elif all(re.fullmatch(r"[0-9a-f]{32,}", each) for each in values):
            places.setdefault("checksum", at)
    return places


def _tidied(cell: str) -> str:
    """MXNet writes the class 2 as `2.000000`."""
    return re.sub(r"^(\d+)\.0*$", r"\1", cell.strip())
