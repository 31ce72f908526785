"""The store: the one thing that stages share. What appears in it is complete and never changes."""

from __future__ import annotations

import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.damage import Damaged, Missing
from imagepipeline_data.storage.documents import Document
from imagepipeline_data.storage.layout import ATTEMPTS, DAMAGED
from imagepipeline_data.storage.location import Location
from imagepipeline_data.storage.outputs import Output, write_summary

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Store:
    root: Location

    @classmethod
    def at(cls, uri: str | os.PathLike[str] | None = None) -> Store:
        """The store at `uri`, or else at `IMAGEPIPELINE_STORE`, or else in the home folder."""
        root = Location.parse(uri or os.environ.get("IMAGEPIPELINE_STORE") or "~/.imagepipeline")
        if root.is_on_s3:
            raise UserError(
                f"The store cannot be {root}: it needs atomic renames, which S3 lacks. Give a folder or "
                "an hdfs:// URI. Sources, scores and exports may be on S3."
            )
        return cls(root)

    def __truediv__(self, path: str) -> Location:
        return self.root / path

    def relative(self, location: Location) -> str:
        """Stored documents refer to each other by this path, so a store can be moved."""
        return location.path.removeprefix(self.root.path).lstrip("/")

    @contextmanager
    def attempt(self) -> Iterator[Location]:
        """An unused path to write a file or folder at. Whatever is not published from it is removed."""
        scratch = ATTEMPTS.at(self, uuid.uuid4().hex)
        try:
            yield scratch
        finally:
            # An outage here must not hide the error that it caused above. `gc` takes the leftovers.
            with suppress(OSError, RetriableError):
                scratch.remove()

    def write_once(self, target: Location, data: bytes, *, private: bool = False) -> bool:
        """Publishes one file. False if another writer was first."""
        with self.attempt() as scratch:
            scratch.write_bytes(data, private=private)
            return scratch.publish(target)

    def replace(self, target: Location, data: bytes, *, private: bool = False) -> None:
        """Publishes one file in place of what is there. Readers see the old one or the new one."""
        with self.attempt() as scratch:
            scratch.write_bytes(data, private=private)
            scratch.replace(target)

    def finished(self, target: Location) -> Output | None:
        """The output at `target`, if there is one. One that is plainly damaged is set aside."""
        if not target.exists():
            return None
        try:
            output = Output.open(target)
            output.check_sizes()
        except Damaged as damage:
            self.set_aside(target, damage)
            return None
        return output

    def build(self, target: Location, write: Callable[[Location], Document | Mapping[str, Any]]) -> Output:
        """Makes sure that the output folder `target` exists.

        `write` fills an empty folder and returns the summary. It is not called when the output exists,
        and the loser of a race adopts the winner's output.
        """
        if output := self.finished(target):
            return output
        with self.attempt() as scratch:
            summary = write(scratch)
            write_summary(scratch, summary.as_json() if isinstance(summary, Document) else summary)
            scratch.publish(target)
        return Output.open(target)

    def read_or_set_aside(self, file: Location, read: Callable[[Location], T]) -> T | None:
        """Reads a file that can be made again. None if it is not there, or was damaged."""
        try:
            return read(file)
        except Missing:
            return None
        except Damaged as damage:
            self.set_aside(file, damage)
            return None

    def set_aside(self, thing: Location, damage: Damaged) -> None:
        """Moves a damaged file or folder out of the way, so that it is made again. `gc` deletes it later."""
        shelf = DAMAGED.at(self, f"{time.time():.0f}-{uuid.uuid4().hex}")
        try:
            moved = thing.exists() and thing.publish(shelf / thing.name)
        except FileNotFoundError:  # Another process was first.
            moved = False
        log.warning("%s It will be made again.%s", damage, f" What was left is in {shelf}." if moved else "")
