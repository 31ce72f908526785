"""Hugging Face's image folder, whose labels are in `metadata.csv`, at the top or in each split's folder."""

from imagepipeline_data.errors import some_of
from imagepipeline_data.sources.columns import PATH, ROLES, column_among
from imagepipeline_data.sources.layouts.sheets import (
    folders_with,
    labels_by_class_folder,
    left_out,
    listed_by,
    repeats_the_folders,
)
from imagepipeline_data.sources.layouts.tree import Folder, two_readings
from imagepipeline_data.sources.listing import Listing, joined
from imagepipeline_data.sources.sheets import Sheet, open_sheet

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_PICTURES_FOR_A_LABEL = 3


def read(folder: Folder) -> Listing | None:
    splits, settings = folders_with(folder, *METADATA), folder.tree.settings
    sheets = {each: sheet for each in splits if column_among((sheet := _sheet(each)).names, ["file_name"])}
    if not sheets:
        return None
    first = sheets[max(sheets, key=lambda each: splits[each] == "train")]
    named = settings.columns.label or column_among(first.names, ROLES["label"])
    if not (columns := [named] if named else _like_labels(first)):
        return None
    labelled = {
        each: splits[each] for each in sheets if sheets[each] is first or columns[0] in sheets[each].names
    }
    listing = joined([listed_by(each, sheets[each].file.name, splits[each], columns[0]) for each in labelled])

    if not (settings.layout or settings.columns.label):
        counts = labels_by_class_folder(folder, listing.records)
        if repeats_the_folders(counts):
            return None
        if counts and not named:
            folder.tree.warnings.append(
                f"The classes are the folders' names, though {first.file.name} has {some_of(columns)}. "
                "To learn a column, set source.folder.columns.label. If all is well, remove that file or "
                "name it in source.folder.ignore."
            )
            return None
    if len(columns) > 1:
        ways = ((f'To learn "{name}"', f"source.folder.columns.label: {name}") for name in columns)
        raise two_readings(f"{first.file} has several columns that could be the label.", *ways)
    place = f'"{columns[0]}" of {first.file.name}'
    recognised = f"Read {folder.title} as a Hugging Face image folder, with the labels in {place}."
    return listing.noting(recognised, *left_out(folder, labelled))


def _sheet(folder: Folder) -> Sheet:
    name = next(name for name in METADATA if name in folder.files())
    return open_sheet(folder.location / name, [PATH["path"], ROLES["label"]])


def _like_labels(sheet: Sheet) -> list[str]:
    """The columns with a few values that repeat, unlike captions."""
    roles = [column_among(sheet.names, names) for names in (["file_name"], *ROLES.values())]
    names = [name for name in sheet.names if name and name not in roles]
    columns = zip(*(cells for _, cells in sheet.rows(names)), strict=True)
    return [
        name
        for name, cells in zip(names, columns, strict=False)
        if not any(isinstance(cell, list | dict) for cell in cells)
        and 1 < len({*cells}) <= len(cells) / _PICTURES_FOR_A_LABEL
    ]
