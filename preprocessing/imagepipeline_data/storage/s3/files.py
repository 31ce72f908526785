"""A bucket as a file system. A folder is whatever has objects below it."""

import functools
import os
from collections.abc import Iterator
from typing import BinaryIO, cast

from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.filesystem import SUMMARY, Entry, is_claim
from imagepipeline_data.storage.s3.bucket import Bucket, in_parallel
from imagepipeline_data.storage.s3.streams import Reader, Writer

_GLANCE = 32


class S3FileSystem:
    def __init__(self, name: str) -> None:
        self.bucket = Bucket(name)

    def stat(self, path: str) -> Entry | None:
        """A folder that is being published or discarded is not there. See `claims`."""
        name = path.rpartition("/")[2]
        file = self.bucket.head(path) if "." in name else None  # It needs no right to list.
        if file and file.size:
            return file
        if path == "/":
            next(self.bucket.listing(path, page=1), None)
            return Entry(name, True, 0, 0)
        for entry in self.bucket.listing(path, page=_GLANCE):  # The file, `path-...`, `path/...`, the rest.
            if not entry.name:
                file = Entry(name, False, entry.size, entry.modified_ns, tag=entry.tag)
                if file.size:  # Some tools write an empty object for each folder.
                    break
            elif entry.name.startswith("/"):
                if is_claim(entry.name[1:]) and not self.bucket.head(f"{path}/{SUMMARY}"):
                    return None
                return Entry(name, True, 0, entry.modified_ns)
            elif entry.name > "/":
                break
        return file

    def entries(self, path: str) -> list[Entry]:
        found: dict[str, Entry] = {}
        for entry in self.bucket.listing(_below(path), folders=True):
            if entry.is_folder and entry.name in ("", ".", ".."):
                raise UserError(
                    f'{self.bucket.uri(path)} has keys that go on with "/{entry.name}/", which no path can '
                    "name. Rename those objects, or remove them."
                )
            if entry.name and (entry.is_folder or entry.name not in found):
                found[entry.name] = entry
        return list(found.values())

    def walk(self, path: str) -> Iterator[tuple[str, Entry]]:
        """Takes one listing, however deep the folders go."""
        files = [entry for entry in self.bucket.listing(_below(path)) if entry.name.rpartition("/")[2]]
        for file in sorted(files, key=lambda entry: entry.name.split("/")):
            yield (
                file.name,
                Entry(file.name.rpartition("/")[2], False, file.size, file.modified_ns, tag=file.tag),
            )

    def open(self, path: str) -> BinaryIO:
        return cast(BinaryIO, Reader(self.bucket, path))

    def read(self, path: str) -> bytes:
        with Reader(self.bucket, path, whole=True) as reader:
            return reader.read()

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
        if not (files := self._objects(source)):
            raise FileNotFoundError(2, os.strerror(2), self.bucket.uri(source))
        in_parallel(lambda file: self.bucket.copy(source + file.name, target + file.name, file.size), files)

    def remove(self, path: str) -> None:
        self.bucket.delete([path + file.name for file in self._objects(path)])
        self.bucket.memory.forget_below(path)

    def _objects(self, path: str) -> list[Entry]:
        """Returns the file, or those in the folder, each named by what its path adds to this one."""
        return [
            entry for entry in self.bucket.listing(path.rstrip("/") or "/") if entry.name[:1] in ("", "/")
        ]


def _below(folder: str) -> str:
    return folder.rstrip("/") + "/"


def connect_to_bucket(name: str) -> S3FileSystem:
    return _connection(name, os.getpid())


@functools.cache
def _connection(name: str, _process: int) -> S3FileSystem:
    return S3FileSystem(name)
