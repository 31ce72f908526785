"""Roboflow's multi-class export: flat split folders, each with a `_classes.csv`."""

from imagepipeline_data.sources.dialects.one_hot import ROBOFLOW
from imagepipeline_data.sources.layouts.sheets import folders_with, left_out, listed_by
from imagepipeline_data.sources.layouts.tree import Folder
from imagepipeline_data.sources.listing import Listing, joined


def read(folder: Folder) -> Listing | None:
    if not (splits := folders_with(folder, ROBOFLOW)):
        return None
    listing = joined([listed_by(each, ROBOFLOW, split) for each, split in splits.items()])
    folder.tree.used.update(each.prefix + ROBOFLOW for each in splits)
    recognised = f"Read {folder.title} as an export from Roboflow, with the labels in {ROBOFLOW}."
    return listing.noting(recognised, *left_out(folder, splits))
