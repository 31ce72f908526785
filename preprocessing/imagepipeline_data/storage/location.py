"""A path on any supported file system, as a value that pickles and fits in JSON."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.filesystem import Entry, FileSystem
from imagepipeline_data.storage.local import LocalFileSystem

if TYPE_CHECKING:
    from imagepipeline_data.storage.archives import ArchiveFileSystem

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
_ARCHIVE, _S3 = "archive", "s3://"
_IN_ARCHIVE = re.compile(
    rf"({_ARCHIVE}(?:\+[\w-]+)?://.*?(?:{'|'.join(map(re.escape, ARCHIVE_SUFFIXES))})!)(/.*)",
    re.IGNORECASE | re.DOTALL,
)
_COPY_BYTES = 4 << 20
_COPY_THREADS = 8  # HDFS takes half a second to close a file, however small.


def without_archive_suffix(name: str) -> str:
    return next((name[: -len(each)] for each in ARCHIVE_SUFFIXES if name.lower().endswith(each)), name)


@dataclass(frozen=True, order=True)
class Location:
    origin: str
    """`hdfs://AUTHORITY`, `s3://BUCKET`, `archive[+ENCODING]://URI!`, or empty for the local disk."""
    path: str
    """Absolute and never percent-encoded: `?`, `#` and `%` are ordinary characters."""

    @classmethod
    def parse(cls, uri: str | os.PathLike[str]) -> Location:
        text = os.fspath(uri).removeprefix("file://")
        if text.startswith("/") or "://" not in text:
            return cls("", os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111
        if member := _IN_ARCHIVE.fullmatch(text):
            return cls(member[1], posixpath.normpath(member[2]))
        scheme, _, rest = text.partition("://")
        if scheme == "viewfs":
            raise UserError(
                f'Cannot use "{text}": ImagePipeline does not read viewfs. Give the hdfs:// URI that the '
                "mount table in core-site.xml has for this path."
            )
        if scheme not in ("hdfs", "s3"):
            raise UserError(f'Cannot use "{text}": give a local path, or an hdfs:// or s3:// URI.')
        authority, _, path = rest.partition("/")
        return cls(f"{scheme}://{authority}", posixpath.normpath("/" + path.lstrip("/")))

    @property
    def uri(self) -> str:
        return self.origin + self.path

    @property
    def is_local(self) -> bool:
        return not self.origin

    @property
    def is_on_s3(self) -> bool:
        return self.origin.startswith(_S3)

    @property
    def is_archive(self) -> bool:
        """Whether this is named like one. An archive inside another is just a file."""
        return self.name.lower().endswith(ARCHIVE_SUFFIXES) and not self.is_in_archive

    @property
    def is_in_archive(self) -> bool:
        return self.origin.startswith(_ARCHIVE)

    def inside(self, encoding: str | None = None) -> Location:
        """Returns the top folder in this archive. `encoding` is that of the names which are not UTF-8."""
        return Location(f"{_ARCHIVE}{f'+{encoding}' if encoding else ''}://{self.uri}!", "/")

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        return Location(self.origin, posixpath.dirname(self.path))

    def is_within(self, folder: Location) -> bool:
        """Whether this is `folder` or lies below it, by name alone."""
        return self.origin == folder.origin and f"{self.path}/".startswith(f"{folder.path.rstrip('/')}/")

    def __truediv__(self, name: str) -> Location:
        return Location(self.origin, f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def file_system(self) -> FileSystem:
        if self.is_local:
            return LocalFileSystem()
        if self.is_in_archive:
            from imagepipeline_data.storage.archives import ArchiveFileSystem

            scheme, _, archive = self.origin[:-1].partition("://")
            return ArchiveFileSystem(Location.parse(archive), scheme.partition("+")[2] or None)
        if self.is_on_s3:
            from imagepipeline_data.storage.s3.files import connect_to_bucket

            return connect_to_bucket(self.origin.removeprefix(_S3))
        from imagepipeline_data.storage.hdfs import connect

        return connect(self.origin)

    def undecoded_names(self) -> dict[str, bytes]:
        """Returns the bytes of each path in this archive whose encoding is not known."""
        return cast("ArchiveFileSystem", self.file_system).undecoded_names()

    def stat(self) -> Entry | None:
        return self.file_system.stat(self.path)

    def exists(self) -> bool:
        return self.stat() is not None

    def may_be_folder(self) -> bool:
        """Whether `entries` can be asked."""
        return self.file_system.may_be_folder(self.path)

    def entries(self) -> list[Entry]:
        """What this folder holds, by name. A missing folder holds nothing."""
        return sorted(self.file_system.entries(self.path), key=lambda entry: entry.name)

    def walk(self) -> Iterator[tuple[str, Entry]]:
        """Every file below this folder, with its relative path."""
        return self.file_system.walk(self.path)

    def open(self) -> BinaryIO:
        return self.file_system.open(self.path)

    def read_bytes(self) -> bytes:
        return self.file_system.read(self.path)

    def read_ranges(self, ranges: Sequence[range]) -> Iterator[bytes]:
        """Yields the bytes of each range, as far as the file has them."""
        return self.file_system.read_ranges(self.path, ranges)

    def read_ahead(self) -> None:
        """Says that this output is about to be read. During a run, S3's is fetched in the background."""
        self.file_system.read_ahead(self.path)

    def list_ahead(self) -> None:
        """During a run on S3, gets `Store.last_listing` ready in the background."""
        self.file_system.list_ahead(self.path)

    def create(self, *, private: bool = False) -> BinaryIO:
        """A writer. Readers can see a partial file, so write inside an attempt and publish afterwards."""
        return self.file_system.create(self.path, private)

    def write_bytes(self, data: bytes, *, private: bool = False) -> None:
        with self.create(private=private) as stream:
            stream.write(data)

    def publish(self, target: Location) -> bool:
        """Moves this file or folder to `target` atomically. False, and nothing moves, if that exists."""
        return self.file_system.rename_new(self.path, target.path)

    def replace(self, target: Location) -> None:
        """Moves this file to `target` atomically, in place of any file there."""
        self.file_system.replace(self.path, target.path)

    def remove(self) -> None:
        self.file_system.remove(self.path)

    def copy_to(self, target: Location) -> None:
        """Copies this file or tree, between file systems too."""
        entry = self.stat()
        if entry and entry.is_folder:
            with ThreadPoolExecutor(_COPY_THREADS) as pool:
                list(pool.map(lambda file: (self / file[0]).copy_file_to(target / file[0]), self.walk()))
        else:
            self.copy_file_to(target)

    def copy_file_to(self, target: Location) -> None:
        with self.open() as reader, target.create() as writer:
            shutil.copyfileobj(reader, writer, _COPY_BYTES)

    @contextmanager
    def local_copy(self) -> Iterator[Path]:
        """This file or tree at a local path, for libraries that read nothing else."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
            self.copy_to(Location.parse(scratch) / self.name)
            yield Path(scratch, self.name)

    @contextmanager
    def local_draft(self) -> Iterator[Path]:
        """A local folder whose files end up in this folder, for libraries that write nowhere else."""
        if self.is_local:
            Path(self.path).mkdir(parents=True, exist_ok=True)
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
            yield Path(scratch)
            Location.parse(scratch).copy_to(self)


def are_in_reach(uris: Iterable[str]) -> bool:
    """Whether this host can see all of them."""
    try:
        return all(Location.parse(uri).exists() for uri in uris)
    except (OSError, RetriableError, UserError):
        return False
