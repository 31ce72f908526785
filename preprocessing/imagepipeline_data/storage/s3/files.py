"""A bucket as a file system. A folder is whatever has objects below it."""

import functools
import io
import itertools
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO, cast

from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.filesystem import SUMMARY, Entry, FileSystem, is_claim
from imagepipeline_data.storage.s3.bucket import Bucket
from imagepipeline_data.storage.s3.memory import LARGEST_KEPT
from imagepipeline_data.storage.s3.streams import Reader, Writer

_GLANCE, _PAGE = 32, 1000
_LARGEST_COPY = 5 << 30
_READ_AT_ONCE = 4 << 20


class S3FileSystem(FileSystem):
    files_at_once, worth_skipping = 4, 512 << 10

    def __init__(self, name: str) -> None:
        self.bucket = Bucket(name)

    def stat(self, path: str) -> Entry | None:
        """A folder that is being published or discarded is not there. See `claims`."""
        name = path.rpartition("/")[2]
        if path == "/":
            next(self.bucket.listing(path, page=1), None)
            return Entry(name, True, 0, 0)
        is_likely_a_file = "." in name and not self.bucket.memory.covers(path)
        if (
            is_likely_a_file and (file := self.bucket.head(path)) and file.size
        ):  # That needs no right to list.
            return file
        found = self._remembered(path)
        if found is None:
            most = _PAGE if self.bucket.memory.may_be_output(path) else _GLANCE
            if len(found := list(itertools.islice(self._objects(path, most), most))) < most:
                self._note_if_output(path, _inside(found))
            self.bucket.memory.note_presence(path, bool(found))
        file, below = (
            next((each for each in found if not each.name), None),
            [each for each in found if each.name],
        )
        if file and (file.size or not below):  # Some tools write an empty object for each folder.
            return replace(file, name=name)
        if not below or (is_claim(below[0].name[1:]) and not self._has_summary(path, below)):
            return None
        return Entry(name, True, 0, below[0].modified_ns)

    def entries(self, path: str) -> list[Entry]:
        found: dict[str, Entry] = {}
        for entry in self.bucket.listing(path.rstrip("/") + "/", folders=True):
            if entry.is_folder and entry.name in ("", ".", ".."):
                raise UserError(
                    f'{self.bucket.uri(path)} has keys that go on with "/{entry.name}/", which no path can '
                    "name. Rename those objects, or remove them."
                )
            if entry.name and (entry.is_folder or entry.name not in found):
                found[entry.name] = entry
        self.bucket.memory.note_listing(path, entries := list(found.values()))
        return entries

    def may_be_folder(self, path: str) -> bool:
        """Any path can be listed, and asking first would be a request more."""
        return True

    def walk(self, path: str) -> Iterator[tuple[str, Entry]]:
        """Takes one listing, however deep the folders go."""
        if (known := self._remembered(path)) is None:
            listed = self.bucket.listing(path.rstrip("/") + "/")
            self._note_if_output(path, files := [entry for entry in listed if entry.name.rpartition("/")[2]])
            self.bucket.memory.note_tree(path, files)
        else:
            files = _inside(known)
        for file in sorted(files, key=lambda entry: entry.name.split("/")):
            yield file.name, replace(file, name=file.name.rpartition("/")[2])

    def open(self, path: str) -> BinaryIO:
        return self._open(path, whole=False)

    def read(self, path: str) -> bytes:
        with self._open(path, whole=True) as reader:
            return reader.read()

    def read_ranges(self, path: str, ranges: Sequence[range]) -> Iterator[bytes]:
        with Reader(self.bucket, path) as reader:
            yield from self.bucket.in_parallel(reader.read_range, ranges)

    def read_ahead(self, folder: str) -> None:
        def fetch(file: tuple[str, Entry]) -> None:
            with Reader(self.bucket, f"{folder}/{file[0]}") as reader:
                while file[1].size <= LARGEST_KEPT and reader.read(_READ_AT_ONCE):
                    pass

        def fetch_all() -> None:
            self.bucket.in_parallel(fetch, self.walk(folder))

        self.bucket.behind.read_ahead(folder, fetch_all)

    def list_ahead(self, folder: str) -> None:
        def fetch() -> None:
            asked_at = time.monotonic()
            entries = list(itertools.islice(self.bucket.listing(f"{folder}/", folders=True), _PAGE))
            if len(entries) < _PAGE:  # Asking for one name costs less than further pages.
                self.bucket.memory.note_listing(folder, entries, asked_at)

        self.bucket.behind.list_ahead(folder, fetch)

    def create(self, path: str, private: bool) -> BinaryIO:
        """S3 has no modes. What is private has been encrypted by `private.protected`."""
        return cast(BinaryIO, Writer(self.bucket, path))

    def rename_new(self, source: str, target: str) -> bool:
        """Copies and deletes, which is not atomic. A store publishes through `claims` instead."""
        if self.stat(target):
            return False
        self.copy(source, target)
        self.remove(source)
        return True

    def replace(self, source: str, target: str) -> None:
        self.copy(source, target)
        self.bucket.delete([source])

    def copy(self, source: str, target: str) -> None:
        if not (files := list(self._objects(source))):
            raise FileNotFoundError(2, os.strerror(2), self.bucket.uri(source))
        self.bucket.in_parallel(
            lambda file: self.copy_object(source + file.name, target + file.name, file.size), files
        )

    def copy_object(self, source: str, target: str, size: int) -> Entry:
        """Copies within the server, as far as S3 does that in one request."""
        if size <= _LARGEST_COPY:
            return self.bucket.copy(source, target, size)
        with self.open(source) as reader, self.create(target, private=False) as writer:
            shutil.copyfileobj(reader, writer, 16 << 20)
        return Entry(target.rpartition("/")[2], False, size, time.time_ns())

    def remove(self, path: str) -> None:
        self.bucket.delete([path + file.name for file in self._objects(path)])
        self.bucket.memory.forget_below(path)

    def _open(self, path: str, *, whole: bool) -> BinaryIO:
        if (data := self.bucket.behind.unwritten(path)) is not None:
            return io.BytesIO(data)
        self.bucket.behind.wait_for_reads(path)
        return cast(BinaryIO, Reader(self.bucket, path, whole=whole))

    def _objects(self, path: str, page: int = _PAGE) -> Iterator[Entry]:
        """Yields the file, or those in the folder, each named by what its path adds to this one."""
        for number, entry in enumerate(self.bucket.listing(path, page=page), 1):
            if entry.name[:1] in ("", "/"):
                yield entry
            elif entry.name > "/":
                return
            elif number == page:  # `path-old/` sorts before `path/`, and may hold millions.
                below = self.bucket.listing(f"{path}/", page=page)
                yield from (replace(each, name=f"/{each.name}") for each in below)
                return

    def _remembered(self, path: str) -> list[Entry] | None:
        """Returns what `_objects` would yield, if this is or lies in an output that a run knows."""
        memory, parent = self.bucket.memory, path.rpartition("/")[0]
        if (
            not memory.output_holding(path)
            and memory.may_be_output(parent)
            and memory.get(f"{parent}/{SUMMARY}")
        ):
            self._note_if_output(parent, _inside(self._objects(parent)))
        if not (output := memory.output_holding(path)):
            return None
        named = ((f"{output[0]}/{file.name}", file) for file in output[1])
        return [replace(file, name=at[len(path) :]) for at, file in named if f"{at}/".startswith(f"{path}/")]

    def _note_if_output(self, folder: str, files: list[Entry]) -> None:
        if any(file.name == SUMMARY for file in files):
            self.bucket.memory.note_output(folder, [file for file in files if not is_claim(file.name)])

    def _has_summary(self, folder: str, below: list[Entry]) -> bool:
        is_listed = any(each.name == f"/{SUMMARY}" for each in below)
        return is_listed or bool(self.bucket.head(f"{folder}/{SUMMARY}"))


def _inside(objects: Iterable[Entry]) -> list[Entry]:
    """Returns the files of a folder, named by their paths within it."""
    return [replace(each, name=each.name[1:]) for each in objects if each.name.rpartition("/")[2]]


def connect_to_bucket(name: str) -> S3FileSystem:
    return _connection(name, os.getpid())


@functools.cache
def _connection(name: str, _process: int) -> S3FileSystem:
    return S3FileSystem(name)
