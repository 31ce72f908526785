"""Finds the files of corrections, and reads their rows. Each file is a round."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from imagepipeline_data.errors import UserError, some_of
from imagepipeline_data.sources.columns import PATH, ROLES, choose_columns
from imagepipeline_data.sources.dialects import label_studio, picked, translated
from imagepipeline_data.sources.dialects.suspects import EARLIER_ROUND, REPORTED, lists_suspects
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.files import files_at, is_clutter
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.settings import kind_of_file
from imagepipeline_data.sources.sheets import Sheet, open_sheet
from imagepipeline_data.sources.words import text_of
from imagepipeline_data.storage import Location

SETTING = "source.corrections"
_USUAL = {**PATH, "label": ROLES["label"]}
_COLUMNS = {**_USUAL, "key": ("key",), "sha1": ("sha1",)}
_OF_PICKS = {"suggested": ("suggested",)}
_OF_SUSPECTS = {name: (name,) for name in (REPORTED, "suggested", "split")}


class Row(NamedTuple):
    place: str
    """As in `line 7`."""
    key: str
    """The path, if the row has no key."""
    label: str | None
    path: str | None
    """The picture's file, as it was written."""
    sha1: str | None
    has_key: bool
    suggested: str | None = None
    """Given by `pick`, and in a list of suspects that does not say which of its rows were edited."""
    is_repeated: bool = False
    """Whether a list of suspects has it from an earlier round."""


@dataclass(frozen=True)
class Round:
    file: Location
    rows: list[Row]
    is_picked: bool
    """Whether `pick` wrote it, so that a blank label may only mean that nobody has got to the row."""
    is_tasks: bool
    """Whether it is in Label Studio's format, where a task without a label says nothing."""
    doubts: tuple[Doubt, ...] = ()


def round_files(paths: Sequence[str]) -> list[Location]:
    """Returns the files in the setting's order. Those of one folder or pattern go by name."""
    files = []
    for path in paths:
        entry = (location := Location.parse(path)).stat()
        if entry and not entry.is_folder:
            files.append(location)
        elif not entry or not all(is_clutter(each.name) for each in location.entries()):
            sheets = (file for file, _ in files_at(path, SETTING) if kind_of_file(file.name) == "manifest")
            files += sorted((file for file in sheets if not file.name.startswith("~$")), key=_by_name)
    return files


def _by_name(file: Location) -> list[int | str]:
    """Puts `round2` before `round2 again`, and both before `round10`."""
    parts = re.split(r"(\d+)", file.path.rpartition(".")[0].casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def read_round(file: Location, labelling: Labelling) -> Round:
    try:
        sheet = translated(open_sheet(file, list(_USUAL.values())), _USUAL, labelling)
    except PermissionError:
        raise UserError(f"{SETTING}: there is no permission to read {file}.") from None
    is_picked, is_tasks = sheet.dialect == picked.DIALECT, sheet.dialect == label_studio.DIALECT
    more = _OF_SUSPECTS if lists_suspects(sheet) else _OF_PICKS if is_picked or is_tasks else {}
    columns = choose_columns(sheet.names, _COLUMNS | more, (), file, SETTING)
    if columns.get("path") == columns.get("key"):
        columns.pop("path", None)
    if not (columns.keys() & {"key", "path"} and "label" in columns):
        raise UserError(
            f"{SETTING}: {file} needs the header `key,label`, and has {some_of(sheet.names)}. "
            "A list of keys alone belongs in source.exclude."
        )
    return Round(file, list(_rows(sheet, columns, labelling)), is_picked, is_tasks, sheet.doubts)


def _rows(sheet: Sheet, columns: dict[str, str], labelling: Labelling) -> Iterator[Row]:
    for place, cells in sheet.rows(list(columns.values())):
        try:
            row = dict(zip(columns, cells, strict=True))
            key, path, sha1 = (text_of(row.get(role)) for role in ("key", "path", "sha1"))
            label = labelling.read(row["label"])
            if label and label == labelling.read(row.get(REPORTED)):
                continue
            if name := key or path:
                suggested = None if REPORTED in row else labelling.read(row.get("suggested"))
                is_repeated = text_of(row.get("split")) == EARLIER_ROUND
                yield Row(
                    place, tidied(name), label, path, sha1 and sha1.lower(), bool(key), suggested, is_repeated
                )
            elif label:
                raise ValueError("the label has no key. Give the picture's key, or delete the row.")
        except ValueError as error:
            raise UserError(f"{sheet.file}, {place}: {error}") from None


def tidied(path: str) -> str:
    return unicodedata.normalize("NFC", path.replace("\\", "/")).removeprefix("./")
