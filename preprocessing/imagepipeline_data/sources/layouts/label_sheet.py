"""Pictures beside a manifest of any name, as from Kaggle or Label Studio, or one for each split."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.columns import PATH
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.layouts.sheets import (
    has_class_folders,
    keeps_folders,
    labels_by_class_folder,
    listed_by,
    repeats_the_folders,
)
from imagepipeline_data.sources.layouts.side_tables import is_output
from imagepipeline_data.sources.layouts.split_folders import splits_among
from imagepipeline_data.sources.layouts.tree import Folder, to_ignore, two_readings
from imagepipeline_data.sources.listing import Listing, joined
from imagepipeline_data.sources.sheets import open_sheet
from imagepipeline_data.sources.words import split_of_path

_NO_SHEET = re.compile(r"readme|licen[cs]e|.*submission|~\$", re.IGNORECASE)
_KINDS = (r"csv|tsv|txt|jsonl", r"json", r"lst|tab|ndjson|xls[xmb]?|ods")
"""Where lists of two kinds fit, the second is likely a copy. It is then checked against the first."""
_MOST_SHEETS = 20  # More are a note beside each picture.


class _Found(NamedTuple):
    path: str
    """Below the source."""
    split: str | None
    rank: int
    listing: Listing
    is_output: bool


def read(folder: Folder) -> Listing | None:
    settings, found = folder.tree.settings, sorted(_sheets(folder), key=lambda each: each.rank)
    if is_open := not (settings.layout or settings.columns.label):
        found = [each for each in found if _beats_the_folders(folder, each)]
    chosen: list[_Found] = []
    for each in [each for each in found if not each.is_output] or found:
        splits = {one.split for one in chosen if one.rank < each.rank}
        adds_a_split = each.split and not splits & {None, each.split}
        if not splits or (adds_a_split and not _is_passed_over(folder, each)):
            chosen.append(each)
    splits = {each.split for each in chosen}
    if len(chosen) > 1 and (None in splits or len(splits) < len(chosen)):
        ways = (
            (f"To read {one.path}", to_ignore(*(each.path for each in chosen if each is not one)))
            for one in chosen
        )
        raise two_readings(f"{folder} has several lists of labels.", *ways)
    if not chosen or (is_open and (not splits & {None, "train"} or _has_learnt_folders(folder, chosen))):
        return None
    folder.tree.used.update(each.path for each in chosen)
    names = " and ".join(each.path.removeprefix(folder.prefix) for each in chosen)
    recognised = f"Read {folder.title} as pictures with their labels in {names}."
    return joined([each.listing for each in chosen]).noting(recognised)


def _is_passed_over(folder: Folder, sheet: _Found) -> bool:
    """Returns whether the model is older than the reader for a sheet's kind or place."""
    return sheet.rank > 1 and folder.tree.request.precedent.keeps(Doubt(f"file:{sheet.path}", "", ()))


def _has_learnt_folders(folder: Folder, sheets: list[_Found]) -> bool:
    """Returns whether the model's classes are folders such as `batch0`, and not the labels of the sheets."""
    labels = {label for each in sheets for label in each.listing.records["label"].unique().to_pylist()}
    return keeps_folders(folder, labels, [f"file:{each.path}" for each in sheets])


def _sheets(folder: Folder) -> Iterator[_Found]:
    """Looks in the folder, in those such as `annotations`, and in those of the splits."""
    places: list[tuple[Folder, Folder, str | None]] = [(folder, folder, None)]
    places += ((folder, each, None) for each in folder.folders() if each.holds_only_annotations())
    places += ((each, each, split) for each, split in splits_among(folder.folders()).items())
    for root, holder, split in places:
        ranks = {
            name: rank
            for name in holder.files()
            for rank, kind in enumerate(_KINDS)
            if re.fullmatch(rf".*\.({kind})", name, re.IGNORECASE) and not _NO_SHEET.match(name)
        }
        for name, rank in ranks.items() if len(ranks) <= _MOST_SHEETS else ():
            path, own = holder.prefix + name, split or split_of_path(name)
            if listing := _listed(root, path.removeprefix(root.prefix), own):
                is_ours = is_output(open_sheet(holder.location / name, [PATH["path"]]).names)
                yield _Found(path, own, rank + len(_KINDS) * (holder != folder), listing, is_ours)


def _listed(folder: Folder, name: str, split: str | None) -> Listing | None:
    """Returns None unless most of the file's rows are labelled pictures."""
    try:
        listing = listed_by(folder, name, split)
    except UserError as error:
        folder.tree.hints.append(str(error))
        return None
    records = listing.records
    is_labelled = records["label"].null_count < len(records)
    return listing if is_labelled and 2 * records["error"].null_count > len(records) else None


def _beats_the_folders(folder: Folder, sheet: _Found) -> bool:
    """Beside class folders, a sheet is one of the other files, and must agree with them."""
    records, inner = sheet.listing.records, folder.wrapped()
    if labels_by_class_folder(folder, records):
        return False
    are_remarks = sheet.is_output or len(records["label"].unique()) == len(records)
    if are_remarks and has_class_folders(folder):
        return False
    says_more = any(records[role].null_count < len(records) for role in ("split", "group", "weight"))
    return says_more or not (inner and repeats_the_folders(labels_by_class_folder(inner, records)))
