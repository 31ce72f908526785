"""Label Studio's exports: CSV, JSON and JSON-MIN. Also the tasks that `pick` writes for it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

from imagepipeline_data.errors import UserError, some_of
from imagepipeline_data.sources.columns import PATH, ROLES, Names, column_among
from imagepipeline_data.sources.dialects.base import with_derived
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.labelling import Choices
from imagepipeline_data.sources.sheets import Sheet

DIALECT = "an export from Label Studio"
_ITS_OWN = {"annotation_id", "annotator", "created_at", "updated_at", "id", "lead_time", "agreement", ""}
_TYPES = ("choices", "taxonomy")
LOCAL_FILES = "/data/local-files/?d="
FROM_PICK = ("key", "sha1")
"""What `pick` puts in a task beside its picture."""


def translate(sheet: Sheet, wanted: Names) -> Sheet | None:
    if (names := {*sheet.names}) >= {"data", "annotations"} or names == {"data", "predictions"}:
        return _tasks(sheet, wanted)
    if not {"annotation_id", "lead_time"} <= names:
        return None
    rest = [name for name in sheet.names if name not in _ITS_OWN]
    if not (image := column_among(rest, wanted["path"])):
        return None
    rest = [name for name in rest if name not in (image, *FROM_PICK)]
    choice = _control_among(rest, wanted) or (rest[0] if len(rest) == 1 else None)
    label = {_label_column(wanted): lambda row: _label(row[choice])} if choice else {}
    sheet = replace(sheet, names=[name for name in sheet.names if name not in (*_ITS_OWN, choice)])
    return with_derived(sheet, DIALECT, [image, *rest], path=lambda row: _path(row[image]), **label)


def _label_column(wanted: Names) -> str:
    return next(iter(wanted.get("label", ())), "label")


def _control_among(controls: Sequence[str], wanted: Names) -> str | None:
    """Returns the control that the job names, or that has a usual name. The template's is "choice"."""
    names = wanted.get("label", ())
    return column_among(controls, names if len(names) == 1 else [*names, "choice"])


def _tasks(sheet: Sheet, wanted: Names) -> Sheet:
    """Reads the full JSON, in which a task has a result for each of the project's controls."""
    part = "annotations" if "annotations" in sheet.names else "predictions"
    types: dict[str, str] = {}
    fields: dict[str, None] = {}
    for _, (data, answers) in sheet.rows(["data", part]):
        fields |= dict.fromkeys(data if isinstance(data, dict) else ())
        types |= {str(each.get("from_name")): str(each.get("type", "choices")) for each in _results(answers)}
    controls, doubts = _controls(sheet, types, wanted, is_from_pick="sha1" in fields)
    columns: dict[str, Callable[[dict[str, Any]], Any]] = {
        "path": _path_of_task,
        _label_column(wanted): partial(_label_in, "annotations", controls),
        **{name: partial(_field, name) for name in FROM_PICK},
    }
    for name in fields:  # A label among them is the one that was to be checked.
        if not column_among([name], [*FROM_PICK, *ROLES["label"]]):
            columns[f"data.{name}"] = partial(_field, name)
    if part == "predictions":  # As `pick` wrote them.
        columns["suggested"] = partial(_label_in, part, controls)
    return replace(with_derived(replace(sheet, names=[]), DIALECT, ["data", part], **columns), doubts=doubts)


def _controls(
    sheet: Sheet, types: Mapping[str, str], wanted: Names, *, is_from_pick: bool
) -> tuple[list[str], tuple[Doubt, ...]]:
    """Returns the controls whose answers are the labels. That is several only beside a doubt."""
    controls = [name for name, kind in types.items() if kind in _TYPES]
    chosen, is_named = _control_among(controls, wanted), len(wanted.get("label", ())) == 1
    if chosen and (is_named or is_from_pick):
        return [chosen], ()
    if not types or "label" not in wanted or (len(controls) == 1 and _label_column(wanted) == "label"):
        return controls, ()
    if is_named or not controls:
        found = some_of([f'"{name}" ({kind})' for name, kind in types.items()])
        raise UserError(
            f"{sheet.file} has the controls {found}. Labels are read from one of the type choices or "
            "taxonomy, which `columns.label` can name."
        )
    ways = [(f'To learn "{name}"', f"`columns: {{label: {name}}}` beside the path") for name in controls]
    return controls, (Doubt("controls", f"{sheet.file.name} has the answers of several controls.", ways),)


def _path(address: Any) -> Any:
    """What its server calls a file is an absolute path to us, whose end is then looked for."""
    if isinstance(address, str) and address.startswith("/data/"):
        return unquote(address.replace(LOCAL_FILES, "/"))
    return address


def _label(cell: Any) -> Any:
    if isinstance(cell, str) and cell.startswith(('{"choices"', '[{"taxonomy"')):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    match cell:
        case ({"choices": list()} as value) | [{"taxonomy": list()} as value]:
            return Choices(_choices(value))
    return cell


def _path_of_task(task: dict[str, Any]) -> Any:
    data = task["data"] if isinstance(task["data"], dict) else {}
    return _path(data.get(column_among(list(data), PATH["path"]) or next(iter(data), "")))


def _field(name: str, task: dict[str, Any]) -> Any:
    return task["data"].get(name) if isinstance(task["data"], dict) else None


def _label_in(part: str, controls: Sequence[str], task: dict[str, Any]) -> Any:
    """People who disagree about a picture have given it several labels."""
    annotations = task.get(part)
    is_done = isinstance(annotations, list) and any(
        isinstance(each, dict) and not each.get("was_cancelled") for each in annotations
    )
    answers = (each.get("value") for each in _results(annotations) if str(each.get("from_name")) in controls)
    return Choices([*{str(name): None for each in answers for name in _choices(each)}]) if is_done else None


def _results(value: Any) -> Iterator[dict[str, Any]]:
    match value:
        case list():
            yield from (result for each in value for result in _results(each))
        case {"was_cancelled": True}:
            pass
        case {"result": result}:
            yield from _results(result)
        case {"value": _}:
            yield value


def _choices(value: Any) -> list[Any]:
    """A taxonomy's answer is a path from its root, whose end is the class."""
    match value:
        case {"choices": list(choices)}:
            return choices
        case {"taxonomy": list(paths)}:
            return [path[-1] for path in paths if path and isinstance(path, list)]
    return []
