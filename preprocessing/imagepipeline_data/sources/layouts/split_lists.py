"""Splits that are lists of paths in a folder beside the pictures, as in Food-101's `meta/train.txt`."""

import posixpath
from dataclasses import replace

import pyarrow as pa

from imagepipeline_data.sources.layouts.tree import Folder
from imagepipeline_data.sources.listing import Listing, with_column
from imagepipeline_data.sources.words import split_in
from imagepipeline_data.text import text_from


def with_listed_splits(listing: Listing, outer: Folder, pictures: Folder) -> Listing:
    """`pictures` is the one folder in `outer` that has any."""
    splits: dict[str, str] = {}
    lists = []
    for folder in (outer, *(each for each in outer.folders() if each != pictures)):
        for name in folder.files():
            stem, suffix = posixpath.splitext(name)
            if suffix == ".txt" and (found := split_in(stem)) and not found[1]:
                lines = text_from((folder.location / name).read_bytes()).content.splitlines()
                splits |= {line.strip().replace("\\", "/"): found[0] for line in lines}
                lists.append(folder.prefix + name)

    def split_of(key: str) -> str | None:
        paths = (key.removeprefix(prefix) for prefix in (pictures.prefix, outer.prefix))
        spellings = (each for path in paths for each in (path, posixpath.splitext(path)[0]))
        return next(filter(None, map(splits.get, spellings)), None)

    records = listing.records
    if not splits or records["split"].null_count < len(records):
        return listing
    column = pa.array(map(split_of, records["key"].to_pylist()), pa.string())
    if column.null_count == len(column):
        return listing
    note = f"The splits are those in {', '.join(lists)}."
    return replace(listing, records=with_column(records, "split", column), notes=(*listing.notes, note))
