"""Requests that a run does not wait for. Only a run sees to their end, so elsewhere they are made at once."""

import itertools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.s3.memory import Memory


class Behind:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._needed: list[Future[None]] = []
        self._optional: list[Future[None]] = []
        self._reading: dict[str, list[Future[None]]] = {}

    def do(self, path: str, request: Callable[[], None]) -> None:
        self._start(path, request, self._needed)

    def try_to(self, path: str, request: Callable[[], None]) -> None:
        """For what may fail, such as removing scratch files. `gc` takes what that leaves."""
        self._start(path, partial(_attempt, request), self._optional)

    def read_ahead(self, folder: str, fetch: Callable[[], None]) -> None:
        if self._memory.covers(folder) and folder not in self._reading:
            self._start(folder, partial(_attempt, fetch), self._reading.setdefault(folder, []))

    def wait_to_read(self, path: str) -> None:
        """Keeps a reader from fetching what is on its way."""
        for folder, reading in [*self._reading.items()]:
            if path.startswith(f"{folder}/"):
                wait(reading)

    def confirm(self) -> None:
        """Waits for what `do` has started, and raises its errors."""
        for each in [*self._needed]:
            each.result()

    def wait(self) -> None:
        wait([*self._needed, *self._optional, *itertools.chain(*self._reading.values())])

    def finish(self) -> None:
        """Does nothing while another run, or the one around this stage, goes on."""
        if not self._memory.is_in_use:
            self.wait()
            self._needed, self._optional, self._reading = [], [], {}

    def _start(self, path: str, request: Callable[[], None], started: list[Future[None]]) -> None:
        if self._memory.covers(path):
            started.append((thread := ThreadPoolExecutor(1)).submit(request))
            thread.shutdown(wait=False)
        else:
            request()


def _attempt(request: Callable[[], None]) -> None:
    with suppress(OSError, RetriableError, UserError):
        request()
