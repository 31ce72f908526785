"""Requests that a run does not wait for. Only a run sees to their end, so elsewhere they are made at once."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.s3.memory import RECENT_SECONDS, Memory

_own = threading.local()
"""The thread of a write has `earlier`, which is all that it may wait for."""


class Behind:
    _last: Future[None] | None
    """It ends once every write so far has, and with the first error."""
    _writes: dict[str, tuple[bytes | None, Future[None]]]

    def __init__(self, memory: Memory) -> None:
        self._memory, self._lock = memory, threading.Lock()
        self._forget()

    def do(self, path: str, write: Callable[[], object], data: bytes | None = None) -> None:
        """`data` is what a file will hold. `write` may call `confirm`, to come after the earlier ones."""
        if not self._memory.covers(path):
            write()
            return

        def behind(earlier: Future[None] | None) -> None:
            _own.earlier = earlier
            try:
                write()
            finally:
                self.confirm()

        with self._lock:
            self._last = _started(partial(behind, self._last))
            pending = {at: each for at, each in self._writes.items() if not _has_succeeded(each[1])}
            self._writes = pending | {path: (data, self._last)}

    def try_to(self, path: str, request: Callable[[], None]) -> None:
        """For what may fail, such as removing scratch files. `gc` takes what that leaves."""
        if self._memory.covers(path):
            self._optional.append(_started(partial(_attempt, request)))
        else:
            _attempt(request)

    def read_ahead(self, folder: str, fetch: Callable[[], None]) -> None:
        if self._memory.covers(folder) and folder not in self._reads:
            self._reads[folder] = _started(partial(_attempt, fetch))

    def list_ahead(self, folder: str, fetch: Callable[[], None]) -> None:
        """Does nothing if the last such listing is good for a while yet."""
        if self._memory.covers(folder) and time.monotonic() >= self._due.get(folder, 0):
            self._due[folder] = time.monotonic() + RECENT_SECONDS / 2
            self._listings[folder] = _started(partial(_attempt, fetch))

    def unwritten(self, path: str) -> bytes | None:
        """Returns the bytes that are on their way to this path."""
        data, write = self._writes.get(path, (None, None))
        return None if write and _has_succeeded(write) else data

    def wait_for_writes(self, path: str) -> None:
        """Waits for those to this path, to what begins with it, and to a folder that holds it."""
        if not hasattr(_own, "earlier"):
            writes = self._writes.items()
            wait([write for at, (_, write) in writes if at.startswith(path) or path.startswith(f"{at}/")])

    def wait_for_reads(self, path: str) -> None:
        """Keeps a reader from fetching what is on its way."""
        if not hasattr(_own, "earlier"):
            wait(_above(path, self._reads))

    def wait_for_listings(self, folder: str) -> None:
        wait(_above(f"{folder}/", self._listings))

    def confirm(self) -> None:
        """Waits for the writes so far, and raises the first error."""
        if last := getattr(_own, "earlier", self._last):
            last.result()

    def wait(self) -> None:
        wait([*filter(None, [self._last]), *self._reads.values(), *self._listings.values()])
        wait([*self._optional])  # A write may have added to these.

    def finish(self) -> None:
        """Does nothing while another run goes on."""
        with self._lock:
            if not self._memory.is_in_use:
                self._forget()

    def _forget(self) -> None:
        self._last, self._writes = None, {}
        self._optional: list[Future[None]] = []
        self._reads: dict[str, Future[None]] = {}
        self._listings: dict[str, Future[None]] = {}
        self._due: dict[str, float] = {}


def _above(path: str, requests: dict[str, Future[None]]) -> Iterable[Future[None]]:
    return [request for folder, request in [*requests.items()] if path.startswith(f"{folder}/")]


def _started(request: Callable[[], None]) -> Future[None]:
    started = (thread := ThreadPoolExecutor(1)).submit(request)
    thread.shutdown(wait=False)
    return started


def _has_succeeded(request: Future[None]) -> bool:
    return request.done() and not request.exception()


def _attempt(request: Callable[[], None]) -> None:
    with suppress(OSError, RetriableError, UserError):
        request()
