"""Walks a large folder only as far as it takes to find subfolders that other processes can list."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from imagepipeline_data.sources.hashes import stamp_of
from imagepipeline_data.sources.layouts.tree import Folder, printable
from imagepipeline_data.sources.listing import Record
from imagepipeline_data.storage import Location

FOLDER = "folder"
"""The `reader` of a record that stands for all the pictures below its key. `length` guesses their number."""


def outline_of(top: Folder, sample: int) -> Iterator[Record]:
    """Yields the first `sample` pictures, and then one record for each folder as deep as the last one's.

    An archive is never divided, since each process would have to read its index.
    """
    depth, folders = 0, 0

    def walk(folder: Folder) -> Iterator[Record]:
        nonlocal folders
        opens_alone = folder.is_archive or not folder.location.is_in_archive
        is_deep = folder.is_archive or folder.prefix.count("/") >= depth
        if depth and opens_alone and is_deep and printable(folder.prefix) == folder.prefix:
            yield _record_of(folder, max(sample // folders, 1))
        else:
            folders += opens_alone and not depth
            yield from folder.pictures(below=walk)

    for count, record in enumerate(walk(top), 1):
        yield record
        if count == sample:
            depth = max(record.key.count("/"), 1)


def with_folders_listed(records: Iterable[Record], top: Folder, *, is_a_guest: bool) -> Iterator[Record]:
    """A guest may be on another host than the submitter, to whom it leaves a folder that may differ there."""

    def walk(folder: Folder) -> Iterable[Record]:
        if is_a_guest and _may_lack_a_disk(folder.location) and printable(folder.prefix) == folder.prefix:
            return [Record(folder.prefix, reader=FOLDER)]
        return folder.pictures(below=walk)

    for record in records:
        yield from walk(top.tree.folder_at(record.key)) if record.reader == FOLDER else [record]


def _may_lack_a_disk(folder: Location) -> bool:
    """Whether it is empty, like a mount point with nothing mounted, or has a link that leads nowhere."""
    if not folder.is_local:
        return False
    with os.scandir(folder.path) as entries:
        are_broken = {entry.is_symlink() and not Path(entry).exists() for entry in entries}
    return are_broken != {False}


def _record_of(folder: Folder, pictures: int) -> Record:
    """By the stamp, another host can tell this folder from its own at the same path."""
    record, place = (
        Record(folder.prefix, reader=FOLDER, length=pictures),
        folder.tree.root / folder.prefix[:-1],
    )
    entry = place.stat() if place.is_local else None
    return record._replace(uri=place.uri, member=stamp_of(entry)) if entry else record
