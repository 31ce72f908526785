"""A small file beside each picture, as in WebDataset's shards, where `7.cls` has the class of `7.jpg`."""

import json
import re
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from typing import Any

from imagepipeline_data.errors import UserError, counted
from imagepipeline_data.sources.columns import ROLES, column_among
from imagepipeline_data.sources.files import may_be_picture
from imagepipeline_data.sources.labels import renamed
from imagepipeline_data.sources.layouts.sheets import has_class_folders, keeps_folders
from imagepipeline_data.sources.layouts.side_tables import SideTable, with_side_table
from imagepipeline_data.sources.layouts.tree import Folder
from imagepipeline_data.sources.listing import Listing, Record, table_of
from imagepipeline_data.sources.other_columns import cell_text, repeats
from imagepipeline_data.sources.sheets import flattened
from imagepipeline_data.sources.words import label_from, split_of_path, stem_of
from imagepipeline_data.storage import Location
from imagepipeline_data.text import text_from

_SUFFIXES = ("cls", "json", "txt")
_CLASS_NAMES = re.compile(r"(class|label)(es|s|[ _-]?names)?\.txt", re.IGNORECASE)
_MOST_BYTES = 1 << 20
_LOOKED_AT = 100


def read(folder: Folder) -> Listing | None:
    tree, first = folder.tree, next((each for each in _folders(folder) if each.loose_pictures()), None)
    if not first or not (label := _label_column(first)):
        return None
    is_open = not (tree.settings.layout or tree.settings.columns.label)
    if is_open and (
        has_class_folders(folder) or keeps_folders(folder, (), [f"file:*.{each}" for each in _SUFFIXES])
    ):
        return None
    records: list[Record] = []
    rows = []
    for each in _folders(folder):  # One at a time, since each may be a shard with an index of its own.
        sidecars = _by_stem(each)
        split = split_of_path(each.prefix.removeprefix(folder.prefix))
        for record in each.pictures(split=split, below=lambda _: ()):
            names = sidecars.get(stem_of(record.key), ())
            cells = (cells_in(each.location / name) or {} for name in names)
            rows.append((len(records), dict(ChainMap(*cells))))
            records.append(record)
            tree.used.update(each.prefix + name for name in names)
    listing = with_side_table(
        Listing(table_of(records)), SideTable("the pictures' own files", "", rows), tree, label
    )
    recognised = (
        f'Read {folder.title} as pictures that each have a file of their own, with the labels in "{label}".'
    )
    return _with_class_names(listing, folder).noting(recognised)


def cells_in(file: Location) -> dict[str, Any] | None:
    """Returns the fields of JSON, or one line of text under the file's suffix. None for anything else."""
    with file.open() as stream:
        data = stream.read(_MOST_BYTES)
    try:
        value = json.loads(data) if data.lstrip(b"\xef\xbb\xbf \n").startswith((b"{", b"[")) else None
    except (ValueError, RecursionError):
        return None
    suffix = file.name.rpartition(".")[2].lower()
    if value is not None:
        return flattened(value if isinstance(value, dict) else {suffix: value})
    text = text_from(data).content.strip()
    is_prose = len(re.findall(r"[^\W\d_]{2,}", text)) > 4 and not re.search(r"[<\0]|\d\s+\d", text)
    if is_prose:
        return {"caption": text}
    return None if re.search(r"[<\0\n]|\d\s+[\d.]", text) else {suffix: text}


def _folders(folder: Folder) -> Iterator[Folder]:
    yield folder
    for each in folder.folders():
        yield from _folders(each)


def _by_stem(folder: Folder) -> dict[str, list[str]]:
    sidecars = defaultdict(list)
    for name in folder.files():
        if name.rpartition(".")[2].lower() in _SUFFIXES:
            sidecars[stem_of(name)].append(name)
    return sidecars


def _label_column(folder: Folder) -> str | None:
    """Looks at the files of the first few pictures."""
    sidecars = _by_stem(folder)
    stems = (
        [stem_of(name) for name in folder.files() if may_be_picture(name)][:_LOOKED_AT] if sidecars else []
    )
    rows = [cells_in(folder.location / name) or {} for stem in stems for name in sidecars.get(stem, ())]
    if 2 * len(rows) <= len(stems) or not rows:
        return None
    names, chosen = [*{name: None for row in rows for name in row}], folder.tree.settings.columns.label
    is_text = (
        repeats([cell_text(row.get("txt")) for row in rows])
        or len({row.get("txt") for row in rows} - {None}) == 1
    )
    return column_among(
        names, [chosen] if chosen else [*ROLES["label"], "cls", *(["txt"] if is_text else [])]
    )


def _with_class_names(listing: Listing, folder: Folder) -> Listing:
    """Names numbered classes after the lines of a file such as `classnames.txt`."""
    labelling = folder.tree.request.labelling
    numbers = labelling.members(listing.records["label"].unique().drop_null()).names.to_pylist()
    file = next(filter(_CLASS_NAMES.fullmatch, folder.files()), None)
    if not file or not all(map(str.isdecimal, numbers)):
        return listing
    lines = text_from((folder.location / file).read_bytes()).content.strip().splitlines()
    if (highest := max(map(int, numbers), default=0)) >= len(lines):
        raise UserError(
            f"source.folder: {file} has {counted(len(lines), 'line')}, but counting from 0 a picture has the "
            f"class {highest}. Correct that file, or name it in source.folder.ignore."
        )
    folder.tree.used.add(folder.prefix + file)
    names = {number: label_from(lines[int(number)]) or number for number in numbers}
    return listing.then(
        Listing(renamed(listing.records, names, labelling), (f"The class names are those in {file}.",))
    )
