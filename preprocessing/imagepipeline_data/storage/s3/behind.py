"""Requests that a run does not wait for. Only a run sees to their end, so elsewhere they are made at once."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.s3.memory import Memory


class Behind:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._lock = memory, threading.Lock()
        self._needed: list[Future[None]] = []
        self._optional: list[Future[None]] = []
        self._reading: dict[str, Future[None]] = {}
        self._writing: dict[str, tuple[bytes, Future[None]]] = {}

    def do(self, path: str, request: Callable[[], None], data: bytes | None = None) -> None:
        """These are made in turn, and none after one that has failed. `data` is what this one writes."""
        if not self._memory.covers(path):
            request()
            return

        def in_turn(earlier: list[Future[None]]) -> None:
            for each in earlier:
                each.result()
            request()

        with self._lock:
            self._writing = {at: each for at, each in self._writing.items() if not _has_succeeded(each[1])}
            self._needed = [started := _started(partial(in_turn, self._needed))]
            if data is not None:
                self._writing[path] = data, started

    def try_to(self, path: str, request: Callable[[], None]) -> None:
        """For what may fail, such as removing scratch files. `gc` takes what that leaves."""
        if self._memory.covers(path):
            self._optional.append(_started(partial(_attempt, request)))
        else:
            _attempt(request)

    def read_ahead(self, folder: str, fetch: Callable[[], None]) -> None:
        if self._memory.covers(folder) and folder not in self._reading:
            self._reading[folder] = _started(partial(_attempt, fetch))

    def unwritten(self, path: str) -> bytes | None:
        """Returns the bytes that are on their way to this path."""
        data, request = self._writing.get(path, (None, None))
        return None if request and _has_succeeded(request) else data

    def wait_to_list(self, prefix: str) -> None:
        wait([request for path, (_, request) in [*self._writing.items()] if path.startswith(prefix)])

    def wait_to_read(self, path: str) -> None:
        """Keeps a reader from fetching what is on its way."""
        wait([request for folder, request in [*self._reading.items()] if path.startswith(f"{folder}/")])

    def confirm(self) -> None:
        """Waits for what `do` has started, and raises its first error."""
        for each in self._needed:
            each.result()

    def wait(self) -> None:
        wait([*self._needed, *self._optional, *self._reading.values()])

    def finish(self) -> None:
        """Does nothing while another run goes on."""
        if not self._memory.is_in_use:
            self.wait()
            self._needed, self._optional, self._reading, self._writing = [], [], {}, {}


def _started(request: Callable[[], None]) -> Future[None]:
    started = (thread := ThreadPoolExecutor(1)).submit(request)
    thread.shutdown(wait=False)
    return started


def _has_succeeded(request: Future[None]) -> bool:
    return request.done() and not request.exception()


def _attempt(request: Callable[[], None]) -> None:
    with suppress(OSError, RetriableError, UserError):
        request()
