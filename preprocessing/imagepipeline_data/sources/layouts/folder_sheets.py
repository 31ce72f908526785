"""Notices a sheet whose rows are folders and not pictures, as when each patient has a folder and a row."""

from collections.abc import Mapping

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.columns import ROLES
from imagepipeline_data.sources.groups import Cells
from imagepipeline_data.sources.layouts.split_lists import split_of_list
from imagepipeline_data.sources.other_columns import (
    cell_text,
    is_harmless,
    is_named_like_a_label,
    may_be_labels,
)
from imagepipeline_data.sources.sheets import open_sheet
from imagepipeline_data.sources.words import split_in
from imagepipeline_data.storage import Location


def labels_by_folder(paths: list[str], labels: Cells) -> dict[str, str | None]:
    """Returns the label of a picture in each folder that is no split, by the folder's name."""
    parents = {path.rpartition("/")[0]: label for path, label in zip(paths, labels, strict=False)}
    names = {name: label for parent, label in parents.items() for name in parent.split("/")}
    return {name: label for name, label in names.items() if name and not split_in(name)}


def sorts_folders(file: Location, folders: Mapping[str, str | None]) -> bool:
    """Returns whether a file lists folders, and is named like a split or deals them into a few kinds."""
    try:
        sheet = open_sheet(file, [ROLES["label"]])
        names = [*dict.fromkeys(sheet.names)]
        rows = [[*map(cell_text, cells)] for _, cells in sheet.rows(names)]
    except UserError:
        return False
    rows += [] if sheet.has_header else [[*names]]
    for key in range(len(names)):
        named = [((row[key] or "").rstrip("/").rpartition("/")[2], row) for row in rows]
        listed = {folder: row for folder, row in named if folder in folders}
        has_repeats = sum(folder in listed for folder, _ in named) > len(listed)
        if has_repeats or len(listed) < max(2, min(len(rows), len(folders)) / 2):
            continue
        labels, columns = [folders[folder] for folder in listed], zip(*listed.values(), strict=True)
        return bool(split_of_list(file.name)) or any(
            may_be_labels(name, cells, labels) and not (is_harmless(name) or _are_counts(name, cells))
            for name, cells in zip(names, columns, strict=True)
        )
    return False


def _are_counts(name: str, cells: Cells) -> bool:
    is_large = any(cell.isdecimal() and len(cell) > 1 for cell in filter(None, cells))
    return is_large and not is_named_like_a_label(name)
