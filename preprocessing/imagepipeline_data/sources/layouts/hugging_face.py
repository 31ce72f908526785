"""Hugging Face's image folder, whose labels are in `metadata.csv`, at the top or in each split's folder."""

from imagepipeline_data.errors import counted
from imagepipeline_data.sources.columns import PATH, ROLES, column_among
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.groups import is_named_like_a_group
from imagepipeline_data.sources.layouts.sheets import (
    folders_with,
    labels_by_class_folder,
    left_out,
    listed_by,
    repeats_the_folders,
)
from imagepipeline_data.sources.layouts.tree import Folder, to_ignore, two_readings
from imagepipeline_data.sources.listing import Listing, joined
from imagepipeline_data.sources.other_columns import cell_text, is_harmless, repeats
from imagepipeline_data.sources.sheets import Sheet, open_sheet

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_FILE_NAME = ("file_name", "image_file_name")


def read(folder: Folder) -> Listing | None:
    splits, settings = folders_with(folder, *METADATA), folder.tree.settings
    sheets = {each: sheet for each in splits if column_among((sheet := _sheet(each)).names, _FILE_NAME)}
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
        if repeats_the_folders(counts) or (counts and not named):
            return None
        if {label for each in counts.values() for label in each} & counts.keys():
            differing = sum(each.total() - each[label] for label, each in counts.items())
            name = first.file.name
            ways = [
                ("To learn the file's labels", f"source.folder.columns.label: {named}"),
                ("To learn the folders' names", to_ignore(name)),
            ]
            problem = f"{name} gives {counted(differing, 'picture')} another label than their folders do."
            listing = listing.doubting(Doubt(f"file:{name}", problem, ways))
    if not named and len(columns) == 1 and is_named_like_a_group(columns[0]):
        problem = (
            f'"{columns[0]}" of {first.file.name} would be the label, but may say which pictures are related.'
        )
        ways = [
            ("To learn it", f"source.folder.columns.label: {columns[0]}"),
            ("If not", 'add a column "label"'),
        ]
        listing = listing.doubting(Doubt("label column", problem, ways))
    if len(columns) > 1:
        choices = ((f'To learn "{name}"', f"source.folder.columns.label: {name}") for name in columns)
        raise two_readings(f"{first.file} has several columns that could be the label.", *choices)
    folder.tree.used.update(each.prefix + sheets[each].file.name for each in labelled)
    place = f'"{columns[0]}" of {first.file.name}'
    recognised = f"Read {folder.title} as a Hugging Face image folder, with the labels in {place}."
    return listing.noting(recognised, *left_out(folder, labelled))


def _sheet(folder: Folder) -> Sheet:
    name = next(name for name in METADATA if name in folder.files())
    return open_sheet(folder.location / name, [PATH["path"], ROLES["label"]])


def _like_labels(sheet: Sheet) -> list[str]:
    """The columns with a few values that repeat, unlike captions."""
    roles = [column_among(sheet.names, names) for names in (_FILE_NAME, *ROLES.values())]
    names = [name for name in sheet.names if name and name not in roles]
    columns = zip(*(cells for _, cells in sheet.rows(names)), strict=True)
    found = [name for name, cells in zip(names, columns, strict=False) if repeats([*map(cell_text, cells)])]
    return [name for name in found if not (is_harmless(name) or is_named_like_a_group(name))] or found
