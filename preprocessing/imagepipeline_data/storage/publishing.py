"""How things appear in a store and leave it, whole or not at all. `claims` has the way for S3."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.storage.filesystem import Entry
from imagepipeline_data.storage.layout import ATTEMPTS, TRASH, Rooted
from imagepipeline_data.storage.location import Location


class Publisher(Protocol):
    """`Store` describes the methods that it passes on."""

    @property
    def notice_seconds(self) -> float: ...

    def remembering(self) -> AbstractContextManager[None]: ...

    def prefetch(self, files: Sequence[Location], read_tail: Callable[[Location], bytes] | None) -> None: ...

    def last_listing(self, folder: Location) -> list[Entry] | None: ...

    def look_again(self, folder: Location) -> None: ...

    def clear(self, attempt: Location) -> None:
        """Removes it. An outage must not hide the error that it caused before, and `gc` takes leftovers."""

    def write_once(self, target: Location, data: bytes, private: bool) -> bool: ...

    def replace(self, target: Location, data: bytes, private: bool) -> None: ...

    def soon(self, target: Location, data: bytes, write: Callable[[], object]) -> None:
        """Calls `write`, which puts these bytes there, now or in the background."""

    def writer(self, target: Location) -> AbstractContextManager[BinaryIO]: ...

    def draft(self) -> AbstractContextManager[Location]:
        """An unused path for a folder that this process alone writes."""

    def publish(self, draft: Location, target: Location) -> None: ...

    def discard(self, thing: Location) -> None: ...

    def move_away(self, thing: Location, target: Location) -> bool:
        """Moves a file or folder to an unused path. Raises FileNotFoundError."""


@dataclass(frozen=True)
class ByRename:
    """For a disk and HDFS, where a rename is atomic and can fail if its target exists."""

    store: Rooted
    notice_seconds = 0.0

    def remembering(self) -> AbstractContextManager[None]:
        return nullcontext()

    def prefetch(self, files: Sequence[Location], read_tail: Callable[[Location], bytes] | None) -> None:
        pass

    def last_listing(self, folder: Location) -> None:
        return None

    def look_again(self, folder: Location) -> None:
        pass

    def clear(self, attempt: Location) -> None:
        with suppress(OSError, RetriableError):
            attempt.remove()

    def write_once(self, target: Location, data: bytes, private: bool) -> bool:
        with self.draft() as scratch:
            scratch.write_bytes(data, private=private)
            return scratch.publish(target)

    def replace(self, target: Location, data: bytes, private: bool) -> None:
        with self.draft() as scratch:
            scratch.write_bytes(data, private=private)
            scratch.replace(target)

    def soon(self, target: Location, data: bytes, write: Callable[[], object]) -> None:
        write()

    @contextmanager
    def writer(self, target: Location) -> Iterator[BinaryIO]:
        with self.draft() as scratch:
            with scratch.create() as stream:
                yield stream
            scratch.publish(target)

    @contextmanager
    def draft(self) -> Iterator[Location]:
        scratch = ATTEMPTS.at(self.store, uuid.uuid4().hex)
        try:
            yield scratch
        finally:
            self.clear(scratch)

    def publish(self, draft: Location, target: Location) -> None:
        draft.publish(target)

    def discard(self, thing: Location) -> None:
        with suppress(FileNotFoundError):
            thing.publish(TRASH.at(self.store, uuid.uuid4().hex))

    def move_away(self, thing: Location, target: Location) -> bool:
        return thing.publish(target)
