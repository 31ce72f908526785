"""Splits that are lists of paths, as in Food-101's `meta/train.txt`."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from imagepipeline_data.errors import counted, some_of
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.layouts.picture_index import PictureIndex
from imagepipeline_data.sources.layouts.tree import Folder, Tree, printable, to_ignore
from imagepipeline_data.sources.listing import Listing, with_column
from imagepipeline_data.sources.words import split_in, split_of_path
from imagepipeline_data.text import text_from

_NEARLY_ALL = 0.9


def with_listed_splits(listing: Listing, outer: Folder, pictures: Folder) -> Listing:
    """Reads the lists that are part of a layout. `pictures` is the one folder in `outer` that has any."""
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
    outer.tree.used.update(lists)
    note = f"The splits are those in {', '.join(lists)}."
    return replace(listing, records=with_column(records, "split", column), notes=(*listing.notes, note))


def split_of_list(path: str) -> str | None:
    return split_of_path(posixpath.basename(path))


def with_lists(listing: Listing, lists: Mapping[str, set[int]], index: PictureIndex, tree: Tree) -> Listing:
    """Accounts for any other lists, each given as the places of its pictures.

    One that is named like a split gives it, or must agree with the source's. The rest must be inventories.
    """
    given = listing.records["split"].to_pylist()
    named = {path: split for path in lists if (split := split_of_list(path))}
    splits = {at: split for path, split in named.items() for at in lists[path]}
    has_splits, doubts = bool({*given} - {None, "train"}), []
    for path, places in lists.items():
        if path in named:
            is_odd = any(
                (given[at] if has_splits else splits[at]) not in (named[path], None) for at in places
            )
            problem = "puts pictures in another split than the rest of the source does"
        else:
            is_odd = len(places) < _NEARLY_ALL * len(index.near(path)) and not places <= splits.keys()
            problem = f"lists {counted(len(places), 'picture')}, and may be a split or a class"
        ways = [
            ("If it is a split", "name it train.txt, val.txt or test.txt, and put no picture in two"),
            ("To leave those pictures out", f"source.exclude: {tree.location_of(path)}"),
            ("To pass over it", to_ignore(path)),
        ]
        doubts += [Doubt(f"file:{path}", f"{printable(path)} {problem}.", ways)] if is_odd else []
    if doubts or has_splits or {*splits.values()} <= {"train"} or tree.settings.columns.split is False:
        return listing.doubting(*doubts)
    names = some_of([*map(printable, named)])
    ways = [
        ("To use them", "give them as a manifest's `train` and `test`"),
        ("To pass over them", to_ignore(*named)),
    ]
    if tree.request.precedent.keeps(doubt := Doubt("split lists", f"{names} may give the splits.", ways)):
        return listing.doubting(doubt)
    rest = None if "train" in splits.values() else "train"
    column = pa.array([splits.get(at, rest) for at in range(len(given))], pa.string())
    return listing.then(
        Listing(with_column(listing.records, "split", column), (f"The splits are those in {names}.",))
    )
