"""The store: the one thing that stages share. What appears in it is complete and never changes."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.storage.documents import Document, read_json, write_json
from imagepipeline_data.storage.location import Location

SUMMARY = "summary.json"


@dataclass(frozen=True)
class Store:
    root: Location

    @classmethod
    def at(cls, uri: str | os.PathLike[str] | None = None) -> Store:
        """The store at `uri`, or else at `IMAGEPIPELINE_STORE`, or else in the home folder."""
        return cls(Location.parse(uri or os.environ.get("IMAGEPIPELINE_STORE") or "~/.imagepipeline"))

    def __truediv__(self, path: str) -> Location:
        return self.root / path

    def relative(self, location: Location) -> str:
        """Stored documents refer to each other by this path, so a store can be moved."""
        return location.path.removeprefix(self.root.path).lstrip("/")

    @contextmanager
    def attempt(self) -> Iterator[Location]:
        """An unused path to write a file or folder at. Whatever is not published from it is removed."""
        scratch = self / f"attempts/{uuid.uuid4().hex}"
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

    def build(self, target: Location, write: Callable[[Location], Mapping[str, Any]]) -> Document:
        """Makes sure that the output folder `target` exists, and returns its summary.

        `write` fills an empty folder and returns the summary. It is not called when the output exists,
        and the loser of a race adopts the winner's output.
        """
        if not target.exists():
            with self.attempt() as scratch:
                write_json(scratch / SUMMARY, write(scratch))
                scratch.publish(target)
        return read_summary(target)


def read_summary(output: Location) -> Document:
    return read_json(output / SUMMARY)
