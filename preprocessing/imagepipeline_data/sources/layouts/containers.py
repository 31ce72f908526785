"""Files that hold the pictures: a Parquet repository from Hugging Face, TFRecords or HDF5."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from imagepipeline_data.errors import counted
from imagepipeline_data.sources.files import may_be_picture
from imagepipeline_data.sources.layouts.tree import Folder, two_readings
from imagepipeline_data.sources.listing import Listing
from imagepipeline_data.sources.settings import Hdf5Settings, TableSettings, TfrecordSettings
from imagepipeline_data.sources.table import list_table
from imagepipeline_data.sources.words import split_in, split_of_path

_KINDS = {
    "table": r"\.parquet$",
    "tfrecords": r"\.tfrec(ords?)?(-\d+-of-\d+)?(\.gz)?$",
    "hdf5": r"\.(h5|hdf5)$",
}
_TITLES = {"table": "Parquet", "tfrecords": "TFRecord", "hdf5": "HDF5"}
_DEPTH = 2
_ILLUSTRATIONS = 10  # A repository may have so many pictures for its README.


def read(folder: Folder) -> Listing | None:
    collections: dict[tuple[str, str], list[str]] = defaultdict(list)
    pictures = 0
    for path in _paths(folder, _DEPTH):
        if kind := next((kind for kind, suffix in _KINDS.items() if re.search(suffix, path, re.I)), None):
            parent = posixpath.dirname(path)
            in_a_split = split_in(posixpath.basename(parent)) or "=" in parent
            collections[kind, posixpath.dirname(parent) if in_a_split else parent].append(path)
        elif (pictures := pictures + may_be_picture(posixpath.basename(path))) > _ILLUSTRATIONS:
            return None
    if not collections:
        return None
    if len(collections) > 1:
        ways = (
            (f"For {place or 'the top'}", f"source: {{{kind}: {folder.location / place}}}")
            for kind, place in collections
        )
        raise two_readings(f"{folder} holds several collections.", *ways)
    [((kind, _), paths)] = collections.items()
    return _listed(folder, kind, paths).noting(
        f"Read {folder.title} as {counted(len(paths), f'{_TITLES[kind]} file')}."
    )


def _paths(folder: Folder, depth: int) -> Iterator[str]:
    yield from folder.files()
    for each in folder.folders() if depth else ():
        yield from (f"{each.name}/{path}" for path in _paths(each, depth - 1))


def _listed(folder: Folder, kind: str, paths: list[str]) -> Listing:
    splits = list(map(split_of_path, paths))
    files: dict[str, list[str]] = defaultdict(list)
    for path, split in zip(paths, splits, strict=True):
        files[str(split) if all(splits) and "train" in splits else "path"].append(
            (folder.location / path).uri
        )
    folder.tree.used.update(folder.prefix + path for path in paths)
    request, columns = folder.tree.request, folder.tree.settings.columns.model_dump(exclude={"path"})
    if kind == "table":
        return list_table(
            TableSettings.model_validate({**files, "columns": columns}), request, "source.folder"
        )
    settings, section = {**files, "group": columns["group"]}, "source.folder.columns"
    if kind == "tfrecords":
        from imagepipeline_data.sources.tfrecords import list_tfrecords

        return list_tfrecords(TfrecordSettings.model_validate(settings), request, section)
    from imagepipeline_data.sources.hdf5 import list_hdf5

    return list_hdf5(Hdf5Settings.model_validate(settings), request, section)
