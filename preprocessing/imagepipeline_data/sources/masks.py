"""Segmentation masks that lie among the pictures. Each is named after a picture of its own class."""

import io
import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from PIL import Image

from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.sources.doubts import Doubt
from imagepipeline_data.sources.listing import Listing, Request
from imagepipeline_data.sources.words import split_of_path
from imagepipeline_data.storage import Location

_MASK_WORDS = re.compile(
    r"(?<![a-z])(masks?|seg|segmentations?|gt|ground[ _-]?truths?|trimaps?|annotations?)(?![a-z])",
    re.IGNORECASE,
)
_MASK_FORMATS = ("PNG", "GIF", "BMP", "TIFF")
_MANY = 0.05
_LOOKED_AT = 3
_MOST_COLOURS, _MOST_PIXELS = 32, 25_000_000


def without_masks(records: pa.Table, request: Request) -> Listing:
    """Leaves out each family of files that are called masks, or are flat while their pictures are not."""
    places = _with_namesakes(records)
    keys, labels = (
        dict(zip(places, records[name].take(pa.array(places, pa.int64())).to_pylist(), strict=True))
        for name in ("key", "label")
    )
    listing = Listing(records)
    kept = np.ones(len(records), bool)
    for pattern, pairs in _families(keys, labels).items():
        masks = [at for at in pairs if kept[at] and not request.is_as_meant(keys[at])]
        if len(masks) <= _MANY * len(records):
            continue
        some = masks[:: -(-len(masks) // _LOOKED_AT)]
        flat = (_is_flat(records, at) and not _is_flat(records, pairs[at]) for at in some)
        is_named = (
            len(_MASK_WORDS.findall(keys[at])) > len(_MASK_WORDS.findall(keys[pairs[at]])) for at in some
        )
        if not (all(is_named) or all(flat)):
            continue
        shown = json.dumps([pattern], ensure_ascii=False)
        doubt = Doubt(
            f"masks:{pattern}",
            f'{counted(len(masks), "file")} such as "{keys[masks[0]]}" look like masks of the pictures.',
            [
                ("To leave them out", f"source.folder.ignore: {shown}, or list them in source.exclude"),
                ("If they are pictures", f"source.keep: {shown}"),
            ],
            keys=[keys[at] for at in masks],
        )
        if request.precedent.keeps(doubt):
            listing = listing.doubting(doubt)
        else:
            kept[masks] = False
            listing = listing.noting(f"{doubt.problem} They were left out. {': '.join(doubt.ways[1])}.")
    return listing if kept.all() else listing.then(Listing(records.filter(kept)))


def _with_namesakes(records: pa.Table) -> list[int]:
    """Returns the places of the files whose class has another of the same stem, with or without a mark.

    It compares hashes, so that a source without masks needs no Python objects for each picture.
    """
    stems, shorter, owners = array("q"), array("q"), array("q")
    blocks = (block.to_pydict().values() for block in records.select(["key", "label"]).to_batches(4096))
    for at, (key, label) in enumerate(pair for block in blocks for pair in zip(*block, strict=True)):
        stems.append(hash((label, stem := _parts(key)[1])))
        for _, plain in _without_a_mark(stem):
            shorter.append(hash((label, plain)))
            owners.append(at)
    _, kind, counts = np.unique(stems, return_inverse=True, return_counts=True)
    found = (counts[kind] > 1) | np.isin(stems, shorter)
    found[np.asarray(owners)[np.isin(shorter, stems)]] = True
    return np.flatnonzero(found).tolist()


def _families(keys: dict[int, str], labels: dict[int, str | None]) -> dict[str, dict[int, int]]:
    """Returns, for each pattern such as `*_mask*`, the place of each such file and that of its picture."""
    by_stem: dict[tuple[str | None, str], list[int]] = defaultdict(list)
    for at, key in keys.items():
        by_stem[labels[at], _parts(key)[1]].append(at)
    families: dict[str, dict[int, int]] = defaultdict(dict)
    for (label, stem), places in by_stem.items():
        for pattern, shorter in _without_a_mark(stem):
            if pictures := by_stem.get((label, shorter)):
                families[pattern] |= dict.fromkeys(places, pictures[0])
        for at in places if len(places) > 1 else ():
            folders, _, suffix = _parts(keys[at])
            for other in places[:4]:
                theirs, _, their_suffix = _parts(keys[other])
                if split_of_path(folders) != split_of_path(theirs):  # Each split may number its own.
                    continue
                if len(own := {*folders.split("/")} - {*theirs.split("/"), ""}) == 1:
                    families[f"*{own.pop()}/*"][at] = other
                elif folders == theirs and suffix != their_suffix:
                    families[f"*.{suffix}"][at] = other
    return families


def _parts(key: str) -> tuple[str, str, str]:
    folders, _, name = key.rpartition("/")
    stem, dot, suffix = name.rpartition(".")
    return (folders, stem, suffix) if dot else (folders, name, "")


def _without_a_mark(stem: str) -> Iterator[tuple[str, str]]:
    """Yields `*_mask*` and `1` for `1_mask` or `1_mask_2`, and `*mask_*` and `1` for `mask_1`."""
    if end := re.search(r"([ _.-][A-Za-z]+)(?:[ _-]?\d+)?$", stem):
        yield f"*{end[1]}*", stem[: end.start()]
    if start := re.match(r"[A-Za-z]+[ _.-]", stem):
        yield f"*{start[0]}*", stem[start.end() :]


def _is_flat(records: pa.Table, at: int) -> bool:
    """Returns whether a record is a file that has only a few colours."""
    if records["reader"][at].as_py() != "file" or records["error"][at].is_valid:
        return False
    try:
        data = Location.parse(records["uri"][at].as_py()).read_bytes()
        with Image.open(io.BytesIO(data), formats=_MASK_FORMATS) as image:
            return image.width * image.height <= _MOST_PIXELS and bool(image.getcolors(_MOST_COLOURS))
    except (OSError, ValueError, SyntaxError, UserError, Image.DecompressionBombError):
        return False  # Preprocessing says what is wrong with it.
