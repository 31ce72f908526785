"""The few operations that a file system must offer to hold a store or a source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from imagepipeline_data.errors import UserError

MAX_DEPTH = 128
"""Of folders within folders, in a source or an archive."""

SUMMARY = "summary.json"
"""The last file of an output folder."""
CLAIM = ".claim-"
"""With a number, this names a file in a folder on S3 that is being published or discarded."""


def is_claim(path: str) -> bool:
    return path.startswith(CLAIM) and path.removeprefix(CLAIM).isdecimal()


def too_deep(root: object, path: str) -> str:
    return (
        f'{root} has folders nested deeper than the limit of {MAX_DEPTH} levels, in "{path[:60]}...". '
        "Move their files up, or remove them."
    )


class BadMember(UserError):
    """One file cannot be read from an archive, whose others may be whole."""


@dataclass(frozen=True)
class Entry:
    name: str
    is_folder: bool
    size: int
    modified_ns: int
    is_special: bool = False
    """A pipe, socket or device. Reading one can block for ever."""
    tag: str = ""
    """On S3, the ETag, which changes with the content."""


class FileSystem(Protocol):
    """The methods with a body follow from the others. A file system where requests are slow does better."""

    files_at_once: int = 1
    """How many files are worth reading side by side."""
    worth_skipping: int = 64 << 10
    """How many bytes are read in the time that one more request takes. This is HDFS's figure."""

    def stat(self, path: str) -> Entry | None:
        """Describes a file or folder, or returns None when nothing is there."""

    def entries(self, path: str) -> list[Entry]:
        """What a folder holds, in any order. A missing folder holds nothing."""

    def open(self, path: str) -> BinaryIO:
        """A seekable reader. Raises FileNotFoundError."""

    def create(self, path: str, private: bool) -> BinaryIO:
        """A writer, with missing parents made. Only its owner may read a private file."""

    def rename_new(self, source: str, target: str) -> bool:
        """Moves a file or a non-empty folder atomically, making parents. False if the target exists."""

    def replace(self, source: str, target: str) -> None:
        """Moves a file atomically over whatever file is there, making parents."""

    def remove(self, path: str) -> None:
        """Removes a file or a tree, if it is there."""

    def may_be_folder(self, path: str) -> bool:
        """Whether `entries` can be asked."""
        return bool((entry := self.stat(path)) and entry.is_folder)

    def walk(self, path: str) -> Iterator[tuple[str, Entry]]:
        """Every file below a folder, by name, with its relative path."""
        for entry in sorted(self.entries(path), key=lambda entry: entry.name):
            if entry.is_folder:
                below = self.walk(f"{path.rstrip('/')}/{entry.name}")
                yield from ((f"{entry.name}/{inside}", file) for inside, file in below)
            else:
                yield entry.name, entry

    def read(self, path: str) -> bytes:
        with self.open(path) as stream:
            return stream.read()

    def read_ranges(self, path: str, ranges: Sequence[range]) -> Iterator[bytes]:
        """Yields the bytes of each range, as far as the file has them."""
        with self.open(path) as stream:
            for each in ranges:
                stream.seek(each.start)
                yield stream.read(len(each))

    def read_ahead(self, folder: str) -> None:
        """Takes the hint that a run is about to read this output."""
        return

    def list_ahead(self, folder: str) -> None:
        """Takes the hint that a run is about to look for things in this folder."""
        return
