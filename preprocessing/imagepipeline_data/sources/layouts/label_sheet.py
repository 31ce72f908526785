"""Pictures beside a manifest of any name, as from Kaggle or Label Studio, or one for each split."""

import re

from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.sources.layouts.hugging_face import METADATA
from imagepipeline_data.sources.layouts.sheets import labels_by_class_folder, listed_by, repeats_the_folders
from imagepipeline_data.sources.layouts.tree import Folder, two_readings
from imagepipeline_data.sources.listing import Listing, joined
from imagepipeline_data.sources.words import split_of_path

_SHEET = re.compile(r"(?!readme|licen[cs]e|.*submission).*\.(csv|tsv|txt|json|jsonl)", re.IGNORECASE)
_MOST_SHEETS = 20  # More are a note beside each picture.


def read(folder: Folder) -> Listing | None:
    names = list(filter(_SHEET.fullmatch, folder.files()))
    found = {name: each for name in names if len(names) <= _MOST_SHEETS and (each := _listed(folder, name))}
    if not folder.tree.settings.layout:
        found = {name: each for name, each in found.items() if _beats_the_folders(folder, name, each)}
    if not found:
        return None
    splits = {split_of_path(name) for name in found}
    if len(found) > 1 and (None in splits or len(splits) < len(found)):
        ways = ((f"To read {name}", f"source: {{manifest: {folder.location / name}}}") for name in found)
        raise two_readings(f"{folder} has several lists of labels.", *ways)
    recognised = f"Read {folder.title} as pictures with their labels in {' and '.join(found)}."
    return joined(list(found.values())).noting(recognised)


def _listed(folder: Folder, name: str) -> Listing | None:
    """Returns None unless most of the file's rows are labelled pictures."""
    try:
        listing = listed_by(folder, name, split_of_path(name))
    except UserError as error:
        folder.tree.hints.append(str(error))
        return None
    return listing if 2 * listing.records["error"].null_count > len(listing.records) else None


def _beats_the_folders(folder: Folder, name: str, listing: Listing) -> bool:
    records = listing.records
    if not (counts := labels_by_class_folder(folder, records)):
        says_more = any(records[role].null_count < len(records) for role in ("split", "group", "weight"))
        inner = folder.wrapped()
        return says_more or not (inner and repeats_the_folders(labels_by_class_folder(inner, records)))
    if repeats_the_folders(counts) or name in METADATA:
        return False
    if {label for each in counts.values() for label in each} <= counts.keys():
        differing = sum(each.total() - each[label] for label, each in counts.items())
        folder.tree.warnings.append(
            f"The labels are the folders' names, though {name} gives {counted(differing, 'picture')} "
            "another. To use it, give it as the source. If all is well, name it in source.folder.ignore."
        )
        return False
    raise two_readings(
        f'{folder} has folders such as "{next(iter(counts))}", but other labels for those in {name}.',
        ("To learn the file's labels", "source.folder.layout: label_sheet"),
        ("To learn the folders' names", f'source.folder.ignore: ["{name}"]'),
    )
