"""A column for each class, with a 1 under the picture's own. Roboflow's `_classes.csv` is one."""

from dataclasses import replace
from typing import Any

from imagepipeline_data.sources.columns import Names, column_among
from imagepipeline_data.sources.dialects.base import one_of, with_derived
from imagepipeline_data.sources.sheets import Sheet

ROBOFLOW = "_classes.csv"
_ON, _OFF = {"1", "1.0", "true"}, {"0", "0.0", "false", "", "none"}
_NO_CLASS = "Unlabeled"


def translate(sheet: Sheet, wanted: Names) -> Sheet | None:
    roles = {role: column_among(sheet.names, names) for role, names in wanted.items()}
    if sheet.file.name == ROBOFLOW:  # Whatever its classes are called, they have no other role.
        roles = {"path": next(iter(sheet.names), None)}
    classes = [name for name in dict.fromkeys(sheet.names) if name and name not in roles.values()]
    if "label" not in wanted or roles.get("label") or not roles["path"] or len(classes) < 2:
        return None
    if not all(_word(cell) in _ON | _OFF for _, cells in sheet.rows(classes) for cell in cells):
        return None

    def label(row: dict[str, Any]) -> Any:
        return one_of([name for name in classes if _word(row[name]) in _ON and name != _NO_CLASS])

    derived = with_derived(sheet, "a column for each class", classes, label=label)
    return replace(derived, names=["label", *filter(None, roles.values())])


def _word(cell: Any) -> str:
    return str(cell).strip().lower()
