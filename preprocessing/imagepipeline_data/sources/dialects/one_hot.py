"""A column for each class, with a 1 under those of the picture. Roboflow's `_classes.csv` is one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.columns import Names, column_among
from imagepipeline_data.sources.dialects.base import with_derived
from imagepipeline_data.sources.labelling import Choices, Labelling
from imagepipeline_data.sources.sheets import Sheet

ROBOFLOW = "_classes.csv"
_BLANKS = ("", "none", "nan")
_WORDS = {"true": True, "false": False, **dict.fromkeys(_BLANKS, False)}
_NO_CLASS = "Unlabeled"
_NEARLY_ALL = 0.9


def translate(sheet: Sheet, wanted: Names, labelling: Labelling) -> Sheet | None:
    roles = {role: column_among(sheet.names, names) for role, names in wanted.items()}
    if sheet.file.name == ROBOFLOW:  # Whatever its classes are called, they have no other role.
        roles = {"path": next(iter(sheet.names), None)}
    others = [name for name in dict.fromkeys(sheet.names) if name and name not in roles.values()]
    if "label" not in wanted or roles.get("label") or not roles["path"]:
        return None
    if len(classes := classes_among(sheet, others, labelling)) < 2:
        return None
    derived = with_derived(sheet, "a column for each class", classes, label=lambda row: marked(row, classes))
    return replace(derived, names=["label", *(name for name in sheet.names if name not in classes)])


def marked(row: Mapping[str, Any], classes: Sequence[str]) -> Choices:
    names = [name for name in classes if name != _NO_CLASS]
    blank = [name for name in names if str(row[name]).strip().lower() in _BLANKS]
    return Choices([name for name in names if _flag(row[name])], blank)


def classes_among(sheet: Sheet, names: list[str], labelling: Labelling) -> list[str]:
    """The columns of 0 and 1. Beside others, which may hold the one label, they must mark one a row."""
    balance: Counter[str] = Counter()
    for _, cells in sheet.rows(names):
        for name, cell in zip(names, cells, strict=True):
            balance[name] += -1 if _flag(cell) is None else cell not in ("", None)
    if len(classes := [name for name in names if balance[name] >= 0]) < 2:
        return []
    marks: Counter[int] = Counter()
    for place, cells in sheet.rows(classes):
        if None in (flags := list(map(_flag, cells))):
            at = flags.index(None)
            raise UserError(
                f'{sheet.file}, {place}: "{cells[at]}" under "{classes[at]}" is neither 0 nor 1. Correct it, '
                "or name the column of labels in `columns.label`."
            )
        marks[flags.count(True)] += 1
    is_plain = classes == names or not labelling.is_exclusive or marks[1] >= _NEARLY_ALL * marks.total()
    return classes if is_plain else []


def _flag(cell: Any) -> bool | None:
    word = str(cell).strip().lower()
    with suppress(ValueError, KeyError):
        return {0.0: False, 1.0: True}[float(word)]
    return _WORDS.get(word)
