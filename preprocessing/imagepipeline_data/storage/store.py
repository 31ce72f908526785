"""The store: the one thing that stages share. What appears in it is complete and never changes."""

from __future__ import annotations

import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, TypeVar

from imagepipeline_data.keys import key_of
from imagepipeline_data.storage.damage import Damaged, Missing
from imagepipeline_data.storage.documents import Document
from imagepipeline_data.storage.filesystem import Entry
from imagepipeline_data.storage.layout import ATTEMPTS, BUNDLES, DAMAGED
from imagepipeline_data.storage.location import Location
from imagepipeline_data.storage.outputs import Output, write_summary
from imagepipeline_data.storage.publishing import ByRename, Publisher

log = logging.getLogger(__name__)

T = TypeVar("T")
Write = Callable[[Location], Document | Mapping[str, Any]]


@dataclass(frozen=True)
class Store:
    root: Location

    @classmethod
    def at(cls, uri: str | os.PathLike[str] | None = None) -> Store:
        """The store at `uri`, or else at `IMAGEPIPELINE_STORE`, or else in the home folder."""
        return cls(Location.parse(uri or os.environ.get("IMAGEPIPELINE_STORE") or "~/.imagepipeline"))

    @property
    def _publisher(self) -> Publisher:
        if self.root.is_on_s3:
            from imagepipeline_data.storage.claims import ByConditionalWrite

            return ByConditionalWrite(self)
        return ByRename(self)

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
            self._publisher.clear(scratch)

    def remembering(self) -> AbstractContextManager[None]:
        """Within the block, a file on S3 is fetched only once, and a finished output is listed only once.

        It is for one run or one command. What goes on for longer, or looks for damage, must read again.
        """
        return self._publisher.remembering()

    def prefetch(
        self, files: Sequence[Location], read_tail: Callable[[Location], bytes] | None = None
    ) -> None:
        """Says that these files of one folder, which was just listed, are about to be read.

        While `remembering`, that then takes a few requests however many they are. `read_tail` returns a
        file's last bytes, if only those are wanted.
        """
        self._publisher.prefetch(files, read_tail)

    def last_listing(self, folder: Location) -> list[Entry] | None:
        """While `remembering`: what the folder held a few seconds ago, and what this process has added."""
        return self._publisher.last_listing(folder)

    def was_absent(self, output: Location) -> bool:
        """Whether this run has just seen that it is not there. To make it regardless can only lose a race."""
        return self.last_listing(output) == []

    def has(self, output: Location) -> bool:
        return not self.was_absent(output) and output.exists()

    def entries_in(self, folder: Location) -> list[Entry]:
        """Lists a folder that is often not there at all."""
        return [] if self.was_absent(folder) else folder.entries()

    def look_again(self, folder: Location) -> None:
        """Forgets what was seen in this folder. That its parent lacked it still counts."""
        self._publisher.look_again(folder)

    @property
    def notice_seconds(self) -> float:
        """How long `gc` waits with its lease before it looks, so that a run need not ask for it so often."""
        return self._publisher.notice_seconds

    def write_once(self, target: Location, data: bytes, *, private: bool = False) -> bool:
        """Publishes one file. False if another writer was first."""
        return self._publisher.write_once(target, data, private)

    def replace(self, target: Location, data: bytes, *, private: bool = False) -> None:
        """Publishes one file in place of what is there. Readers see the old one or the new one."""
        self._publisher.replace(target, data, private)

    def write_soon(self, target: Location, data: bytes, *, once: bool = False) -> None:
        """Does `replace`, or `write_once`. A run on S3 does not wait for it, and can open the file at once.

        The next thing to be published waits, and raises its error. So does a lease, and thus a launch.
        """
        self._publisher.soon(target, data, partial(self.write_once if once else self.replace, target, data))

    def announce(self, target: Location, data: bytes, confirm: Callable[[], None]) -> None:
        """Like `write_soon` and then `confirm`, but it overtakes earlier writes. Only for S3."""

        def write() -> None:
            target.write_bytes(data)
            confirm()

        self._publisher.soon(target, data, write)

    def writer(self, target: Location) -> AbstractContextManager[BinaryIO]:
        """Publishes one large file when the block ends well. Of several writers, any one may win."""
        return self._publisher.writer(target)

    def finished(self, target: Location) -> Output | None:
        """The output at `target`, if there is one. One that is plainly damaged is set aside."""
        if not self.has(target):
            return None
        try:
            output = Output.open(target)
            output.check_sizes()
        except Damaged as damage:
            self.set_aside(target, damage)
            return None
        return output

    def check_in_passing(self, output: Output) -> None:
        """Checks an output that is large and is not about to be used. Raises Damaged.

        On S3 that would be a download, so objects that have passed are taken by their ETags until a `gc`.
        """
        if not (tags := {path: entry.tag for path, entry in output.folder.walk() if entry.tag}):
            output.check()
        elif not (passed := BUNDLES.at(self, key_of(self.relative(output.folder), tags))).exists():
            output.check()
            self.replace(passed, b"")

    def build(self, target: Location, write: Write, *, shared: bool = False) -> Output:
        """Makes sure that the output folder `target` exists.

        `write` fills an empty folder and returns the summary. It is not called when the output exists,
        and the loser of a race adopts the winner's output. Other hosts reach that folder only if `shared`.
        """
        if output := self.finished(target):
            return output
        return self.make(target, write, shared=shared)

    def make(self, target: Location, write: Write, *, shared: bool = False) -> Output:
        """Does `build` without looking for the output first."""
        with self.attempt() if shared else self._publisher.draft() as draft:
            summary = write(draft)
            write_summary(draft, summary.as_json() if isinstance(summary, Document) else summary)
            self.publish(draft, target)
        return Output.open(target)

    def publish(self, attempt: Location, target: Location) -> None:
        """Makes an attempt that has its summary the output `target`, unless there is one."""
        self._publisher.publish(attempt, target)

    def discard(self, thing: Location) -> None:
        """Takes a file or folder away, so that a kill leaves no part that passes for the whole.

        It may go to the trash, which the caller empties.
        """
        self._publisher.discard(thing)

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
            moved = thing.exists() and self._publisher.move_away(thing, shelf / thing.name)
        except FileNotFoundError:  # Another process was first.
            moved = False
        log.warning("%s It will be made again.%s", damage, f" What was left is in {shelf}." if moved else "")
