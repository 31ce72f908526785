"""Label Studio's exports: CSV, JSON and JSON-MIN. Also the tasks that `pick` writes for it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

from imagepipeline_data.sources.columns import PATH, Names, column_among
from imagepipeline_data.sources.dialects.base import with_derived
from imagepipeline_data.sources.labelling import Choices
from imagepipeline_data.sources.sheets import Sheet

DIALECT = "an export from Label Studio"
_ITS_OWN = {"annotation_id", "annotator", "created_at", "updated_at", "id", "lead_time", "agreement", ""}
LOCAL_FILES = "/data/local-files/?d="
FROM_PICK = ("key", "sha1")
"""What `pick` puts in a task beside its picture."""


def translate(sheet: Sheet, wanted: Names) -> Sheet | None:
    if (names := {*sheet.names}) >= {"data", "annotations"} or names == {"data", "predictions"}:
        parts = ["data", *(names & {"annotations"})]
        columns = {name: partial(_field, name) for name in FROM_PICK}
        if "annotations" not in names:  # As `pick` wrote them.
            parts.append("predictions")
            columns["suggested"] = partial(_label_in, "predictions")
        return with_derived(
            sheet, DIALECT, parts, path=_path_of_task, label=partial(_label_in, "annotations"), **columns
        )
    if not {"annotation_id", "lead_time"} <= names:
        return None
    rest = [name for name in sheet.names if name not in _ITS_OWN]
    if not (image := column_among(rest, wanted["path"])):
        return None
    rest = [name for name in rest if name not in (image, *FROM_PICK)]
    # The column is named after the project's control, which its template calls "choice".
    choice = column_among(rest, [*wanted.get("label", ()), "choice"]) or (rest[0] if len(rest) == 1 else None)
    label = {"label": lambda row: _label(row[choice])} if choice else {}
    return with_derived(sheet, DIALECT, [image, *rest], path=lambda row: _path(row[image]), **label)


def _path(address: Any) -> Any:
    """What its server calls a file is an absolute path to us, whose end is then looked for."""
    if isinstance(address, str) and address.startswith("/data/"):
        return unquote(address.replace(LOCAL_FILES, "/"))
    return address


def _label(cell: Any) -> Any:
    if isinstance(cell, str) and cell.startswith('{"choices"'):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    match cell:
        case {"choices": list(choices)}:
            return Choices(choices)
    return cell


def _path_of_task(task: dict[str, Any]) -> Any:
    data = task["data"] if isinstance(task["data"], dict) else {}
    return _path(data.get(column_among(list(data), PATH["path"]) or next(iter(data), "")))


def _field(name: str, task: dict[str, Any]) -> Any:
    return task["data"].get(name) if isinstance(task["data"], dict) else None


def _label_in(part: str, task: dict[str, Any]) -> Any:
    """People who disagree about a picture have given it several labels."""
    annotations = task.get(part)
    is_done = isinstance(annotations, list) and any(
        isinstance(each, dict) and not each.get("was_cancelled") for each in annotations
    )
    return Choices(list(dict.fromkeys(map(str, _choices(annotations))))) if is_done else None


def _choices(value: Any) -> Iterator[Any]:
    match value:
        case list():
            yield from (choice for each in value for choice in _choices(each))
        case {"was_cancelled": True}:
            pass
        case {"result": result}:
            yield from _choices(result)
        case {"value": {"choices": list(choices)}}:
            yield from choices
