"""What a run has read or written of a store on S3, so that it need not ask again.

It keeps three things: parts of objects, by their ETag; the files of each published output, since those never
change; and each folder's last listing, for callers that can use a recent one. A write of its own, a listing
that shows another ETag and an object that is not found each correct it.
"""

import os
import posixpath
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import IO

from imagepipeline_data.storage.filesystem import Entry, is_claim

_MOST_SPOOLED = 512 << 20
LARGEST_KEPT = 256 << 20
_LONGEST_END = 2 << 20
RECENT_SECONDS = 10
"""For how long a listing may stand for a new one."""
_GROWING = ("attempts", "runs", "tasks")
"""A folder below these gains files after its summary."""


@dataclass
class Known:
    """One version of an object."""

    size: int
    tag: str
    extents: list[tuple[int, int, int]] = field(default_factory=list)
    """The start and the end of each part that is kept, and where it lies in the spool."""
    bundled_in: str | None = None
    copy_of: str | None = None

    @property
    def has_end(self) -> bool:
        return any(end == self.size for _, end, _ in self.extents)


class Memory:
    """It holds only what lies below the roots that are being remembered. Bytes are in a temporary file."""

    def __init__(self) -> None:
        self._roots: list[str] = []
        self._objects: dict[str, Known] = {}
        self._outputs: dict[str, list[Entry]] = {}
        self._listings: dict[str, tuple[float, list[Entry]]] = {}
        self._touched: set[str] = set()
        """The folders that may have come into being since their parent was listed."""
        self._all_doubted_at = 0.0
        self._spool: IO[bytes] | None = None
        self._spooled = 0
        self._lock = threading.RLock()

    @contextmanager
    def remembering(self, root: str) -> Iterator[None]:
        self._roots.append(prefix := root.rstrip("/") + "/")
        try:
            yield
        finally:
            with self._lock:
                self._roots.remove(prefix)
                if prefix not in self._roots:
                    self._empty_spool()
                    self._objects, self._outputs, self._listings, self._touched = {}, {}, {}, set()

    @property
    def is_in_use(self) -> bool:
        return bool(self._roots)

    def covers(self, path: str) -> bool:
        return path.startswith(tuple(self._roots))

    def get(self, path: str) -> Known | None:
        return self._objects.get(path)

    def note(self, path: str, size: int, tag: str) -> Known:
        with self._lock:
            if (known := self._objects.get(path)) and known.tag == tag:
                return known
            self._drop(path)
            known = Known(size, tag)
            if self.covers(path):
                self._objects[path] = known
            return known

    def note_copy(self, source: str, target: str, size: int, tag: str | None = None) -> Known:
        """It may be noted before it is made, and then gets its `tag` later."""
        with self._lock:
            if (known := self._objects.get(target)) and known.copy_of == source:
                known.tag = tag or known.tag
                return known
            self.forget(target)
            original = self._objects.get(source, Known(size, ""))
            known = self.note(target, size, tag or original.tag)
            known.copy_of, known.extents = source, [*original.extents]
            return known

    def keep(self, path: str, known: Known, start: int, data: bytes) -> None:
        with self._lock, suppress(OSError):  # With a full disk, the bytes are fetched again.
            if self._objects.get(path) is not known or not data or known.size > LARGEST_KEPT:
                return
            if self._spooled + len(data) > _MOST_SPOOLED:
                self._keep_only_ends()
            self._spool = self._spool or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            if os.pwrite(self._spool.fileno(), data, self._spooled) == len(data):
                known.extents.append((start, start + len(data), self._spooled))
                self._spooled += len(data)

    def read(self, known: Known, start: int, end: int) -> bytes:
        """Returns as much from `start` on as is kept without a gap."""
        parts = []
        with self._lock:
            for first, last, at in sorted(known.extents):
                if self._spool and first <= start < min(last, end):
                    parts.append(os.pread(self._spool.fileno(), min(last, end) - start, at + start - first))
                    start = min(last, end)
        return b"".join(parts)

    def may_be_output(self, folder: str) -> bool:
        tops = (
            folder.removeprefix(root).partition("/")[0] for root in self._roots if folder.startswith(root)
        )
        return next(tops, _GROWING[0]) not in _GROWING

    def note_output(self, folder: str, files: list[Entry]) -> None:
        """Each file is named by its path within the folder."""
        if self.may_be_output(folder):
            self._outputs[folder] = files
        self.note_presence(folder, True)

    def output_holding(self, path: str) -> tuple[str, list[Entry]] | None:
        while len(path) > 1:
            if (files := self._outputs.get(path)) is not None:
                return path, files
            path = posixpath.dirname(path)
        return None

    def note_listing(self, folder: str, entries: list[Entry], asked_at: float | None = None) -> None:
        with self._lock:
            if self.covers(folder) and (seen := asked_at or time.monotonic()) >= self._all_doubted_at:
                self._listings[folder] = seen, entries

    def note_presence(self, path: str, is_there: bool) -> None:
        if is_there:
            self._touch(path)
        else:
            self.note_listing(path, [])

    def note_tree(self, folder: str, files: list[Entry]) -> None:
        """Notes the listing of each folder in it. The files are named by their paths within the folder."""
        if self.covers(folder):
            listings: dict[str, dict[str, Entry]] = defaultdict(dict, {folder: {}})
            for file in files:
                at, (*above, name) = folder, file.name.split("/")
                for each in above:
                    listings[at][each] = Entry(each, True, 0, 0)
                    at += f"/{each}"
                listings[at][name] = replace(file, name=name)
            for at, entries in listings.items():
                self.note_listing(at, list(entries.values()))

    def last_listing(self, folder: str) -> list[Entry] | None:
        """A folder holds nothing if the last listing of its parent lacks it."""
        seen, entries = self._listings.get(folder, (0, None))
        if entries is not None and time.monotonic() < seen + RECENT_SECONDS:
            return entries
        parent, name = posixpath.split(folder)
        siblings = self.last_listing(parent) if self.covers(parent) and folder not in self._touched else None
        return None if siblings is None or any(each.name == name for each in siblings) else []

    def note_new(self, path: str, entry: Entry, data: bytes) -> None:
        """Takes in an object that this process has written."""
        with self._lock:
            seen, listed = self._listings.get(folder := posixpath.dirname(path), (0, None))
            self.forget(path)
            self.keep(path, self.note(path, entry.size, entry.tag), 0, data)
            if listed is not None:
                self._listings[folder] = seen, [*(each for each in listed if each.name != entry.name), entry]

    def forget(self, path: str) -> None:
        with self._lock:
            self._drop(path)
            self._touch(path)
            self._listings.pop(posixpath.dirname(path), None)
            if not is_claim(posixpath.basename(path)):
                self.doubt(path)

    def doubt(self, path: str) -> None:
        """Forgets what this folder holds, or the output that it is in, but not the bytes."""
        with self._lock:
            if (below := path.rstrip("/") + "/") in self._roots:
                self._all_doubted_at = time.monotonic()
            self._listings = {
                at: each for at, each in self._listings.items() if not f"{at}/".startswith(below)
            }
            if output := self.output_holding(path):
                del self._outputs[output[0]]

    def forget_below(self, folder: str) -> None:
        with self._lock:
            for path in [path for path in self._objects if path.startswith(f"{folder}/")]:
                self.forget(path)

    def _touch(self, path: str) -> None:
        with self._lock:
            while self.covers(path) and path != "/":
                self._touched.add(path)
                if self.last_listing(path) == []:
                    del self._listings[path]
                path = posixpath.dirname(path)

    def _drop(self, path: str) -> None:
        if known := self._objects.pop(path, None):
            known.extents = []  # A reader may still hold it when the spool begins anew.

    def _keep_only_ends(self) -> None:
        """Makes room. Small files and the indexes at the ends of large ones save the most requests."""
        old, self._spool, self._spooled = self._spool, None, 0
        extents = [(path, known, known.extents) for path, known in self._objects.items()]
        self._empty_spool()
        with old or nullcontext():
            for path, known, parts in extents:
                for start, end, at in parts:
                    if old and start >= known.size - _LONGEST_END and self._spooled < _MOST_SPOOLED // 2:
                        self.keep(path, known, start, os.pread(old.fileno(), end - start, at))

    def _empty_spool(self) -> None:
        for known in self._objects.values():
            known.extents = []
        if self._spool:
            self._spool.close()
        self._spool, self._spooled = None, 0
