"""Output folders. The summary of each lists its files with their sizes and checksums."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from imagepipeline_data.records import DamagedRecord, read_records
from imagepipeline_data.storage.damage import Damaged, Missing, read_stored
from imagepipeline_data.storage.documents import (
    Document,
    Json,
    encode_json,
    read_json,
    read_table,
    write_json,
)
from imagepipeline_data.storage.filesystem import SUMMARY
from imagepipeline_data.storage.location import Location

SHARD_SUFFIX = ".tfrecord"
_FILES = "stored_files"
_CHUNK_BYTES = 4 << 20
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)
"""What reading a damaged zip file raises, depending on which of its bytes changed."""

D = TypeVar("D", bound=Document)


class Written(NamedTuple):
    size: int
    crc: int | None
    """None for a shard, where each record has its own."""


def write_summary(folder: Location, summary: Mapping[str, Any], name: str = SUMMARY) -> None:
    """The last step in making an output: whatever the folder holds by now belongs to it."""
    files = {
        path: Written(entry.size, None if path.endswith(SHARD_SUFFIX) else _crc(folder / path))
        for path, entry in folder.walk()
    }
    write_json(folder / name, {**summary, _FILES: files})


@dataclass(frozen=True)
class Output:
    """Each method that hands out a file checks it first, and raises Damaged."""

    folder: Location
    summary: Json
    files: Mapping[str, Written] | None
    """None in format 1. Such files can only be checked for being well formed."""

    @classmethod
    def open(cls, folder: Location, name: str = SUMMARY) -> Output:
        summary = read_json(folder / name)
        files = summary.pop(_FILES, None)
        return cls(folder, summary, files and {path: Written(*file) for path, file in files.items()})

    def summary_as(self, kind: type[D]) -> D:
        return kind.parse(self.summary, self.folder / SUMMARY)

    def amended(self, summary: Json, rewritten: Iterable[str]) -> bytes:
        """Returns the summary file with this content, which vouches for those files as they are now."""
        if self.files is None:
            return encode_json(summary)
        files = {path: (self.folder / path).read_bytes() for path in rewritten}
        written = {path: Written(len(data), zlib.crc32(data)) for path, data in files.items()}
        return encode_json({**summary, _FILES: {**self.files, **written}})

    def has(self, path: str) -> bool:
        """Whether the output was made with this file or folder."""
        return (self.folder / path).exists() if self.files is None else bool(self.paths(path))

    def paths(self, below: str = "") -> list[str]:
        """The files that the output was made with: all of them, those in one folder, or one."""
        paths = (path for path, _ in self.folder.walk()) if self.files is None else self.files
        return [path for path in paths if not below or f"{path}/".startswith(f"{below}/")]

    def require(self, *paths: str) -> None:
        for path in paths:
            if not (self.folder / path).exists():
                raise Missing.of(self.folder / path)

    def check_sizes(self) -> None:
        """A quick check that reads no file. It finds those that are cut, emptied or removed."""
        sizes = {path: entry.size for path, entry in self.folder.walk()}
        for path, written in (self.files or {}).items():
            if path not in sizes:
                raise Missing.of(self.folder / path)
            if sizes[path] != written.size:
                raise Damaged.of(self.folder / path, f"it has {sizes[path]} bytes of {written.size}")

    def check(self, below: str = "") -> None:
        """Reads and checks all the files, or those of one folder, or one."""
        self._check_copy(below, self.folder / below if below else self.folder)

    def read_bytes(self, path: str) -> bytes:
        data = read_stored(self.folder / path)
        if self.files is None:
            _check_well_formed(self.folder / path, self.folder / path)
        elif (len(data), zlib.crc32(data)) != self.files.get(path):
            raise Damaged.of(self.folder / path)
        return data

    @contextmanager
    def local_copy(self, path: str = "") -> Iterator[Path]:
        """One file or folder, or the whole output, at a local path."""
        if not (wanted := self.folder / path if path else self.folder).exists():
            raise Missing.of(wanted)
        with wanted.local_copy() as copy:
            self._check_copy(path, Location.parse(copy))
            yield copy

    def copy_to(self, path: str, target: Location) -> None:
        with self.local_copy(path) as copy:
            Location.parse(copy).copy_to(target)

    def _check_copy(self, below: str, copy: Location) -> None:
        for path in self.paths(below) or filter(None, [below]):
            inside = path.removeprefix(below).lstrip("/")
            stored, file = self.folder / path, copy / inside if inside else copy
            if not (entry := file.stat()):
                raise Missing.of(stored)
            written = (self.files or {}).get(path)
            if written and entry.size != written.size:
                raise Damaged.of(stored, f"it has {entry.size} bytes of {written.size}")
            if not written or written.crc is None:
                _check_well_formed(file, stored)
            elif _crc(file) != written.crc:
                raise Damaged.of(stored)


def _crc(file: Location) -> int:
    crc = 0
    with file.open() as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
    return crc


def _check_well_formed(file: Location, stored: Location) -> None:
    if not (entry := file.stat()) or not entry.size:
        raise Damaged.of(stored, "it is empty")
    if file.name.endswith(".parquet"):
        read_table(stored)
    elif not _is_well_formed(file):
        raise Damaged.of(stored, "it is cut short or has been changed")


def _is_well_formed(file: Location) -> bool:
    """What a file's own format can tell: records and archives have checksums, and the others have an end."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.message import DecodeError

    try:
        with file.open() as stream:
            match file.name.rpartition(".")[2]:
                case "tfrecord":
                    return all(True for _ in read_records(stream))
                case "keras" | "npz":
                    return zipfile.ZipFile(stream).testzip() is None
                case "h5":
                    import h5py

                    h5py.File(stream).close()
                case "pb":
                    Empty.FromString(stream.read())
                case "json":
                    json.load(stream)
                case "html":
                    return stream.read().rstrip().endswith(b"</html>")
    except (DamagedRecord, DecodeError, *ARCHIVE_ERRORS):
        return False
    return True
