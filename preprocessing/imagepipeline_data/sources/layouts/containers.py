"""Files that hold the pictures: a Parquet repository from Hugging Face, TFRecords or HDF5."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from imagepipeline_data.errors import counted
from imagepipeline_data.sources.files import SourceFile, may_be_picture
from imagepipeline_data.sources.layouts.tree import Folder, two_readings
from imagepipeline_data.sources.listing import Listing, Request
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


Containers = TableSettings | TfrecordSettings | Hdf5Settings
SETTINGS: dict[str, type[Containers]] = {
    "table": TableSettings,
    "tfrecords": TfrecordSettings,
    "hdf5": Hdf5Settings,
}


def kind_of(settings: Containers) -> str:
    return next(kind for kind, known in SETTINGS.items() if isinstance(settings, known))


def read(folder: Folder) -> Listing | None:
    if not (found := _collection_in(folder)):
        return None
    kind, paths = found
    folder.tree.used.update(folder.prefix + path for path in paths)
    section = "source.folder" if kind == "table" else "source.folder.columns"
    return list_containers(_settings(folder, kind, paths), folder.tree.request, section).noting(
        f"Read {folder.title} as {counted(len(paths), f'{_TITLES[kind]} file')}."
    )


def settings_in(folder: Folder) -> Containers | None:
    """Returns the settings of the source that the folder stands for, if it has this layout."""
    found = _collection_in(folder)
    return _settings(folder, *found) if found else None


def _collection_in(folder: Folder) -> tuple[str, list[str]] | None:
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
    return kind, paths


def _paths(folder: Folder, depth: int) -> Iterator[str]:
    yield from folder.files()
    for each in folder.folders() if depth else ():
        yield from (f"{each.name}/{path}" for path in _paths(each, depth - 1))


def _settings(folder: Folder, kind: str, paths: list[str]) -> Containers:
    splits = list(map(split_of_path, paths))
    files: dict[str, list[str]] = defaultdict(list)
    for path, split in zip(paths, splits, strict=True):
        files[str(split) if all(splits) and "train" in splits else "path"].append(
            (folder.location / path).uri
        )
    columns = folder.tree.settings.columns.model_dump(exclude={"path"})
    own = {"columns": columns} if kind == "table" else {"group": columns["group"]}
    return SETTINGS[kind].model_validate({**files, **own})


def list_containers(
    settings: Containers, request: Request, section: str, files: Sequence[SourceFile] = ()
) -> Listing:
    """Lists all their files, or only `files`. `section` is where the user can name columns."""
    if isinstance(settings, TableSettings):
        return list_table(settings, request, section, files)
    if isinstance(settings, TfrecordSettings):
        from imagepipeline_data.sources.tfrecords import list_tfrecords

        return list_tfrecords(settings, request, section, files)
    from imagepipeline_data.sources.hdf5 import list_hdf5

    return list_hdf5(settings, request, section, files)
