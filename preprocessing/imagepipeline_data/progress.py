"""Progress of long work: a bar on a terminal, periodic lines in a log."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_INTERVAL_SECONDS = 10.0

log = logging.getLogger(__name__)

Advance = Callable[[int], None]


@contextmanager
def progress(description: str, total: int, unit: str = "pictures") -> Iterator[Advance]:
    """Yields a function, safe to call from any thread, that adds to the amount done."""
    if total and sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        with _bar(description, total) as advance:
            yield advance
    else:
        yield _Lines(description, total, unit).advance


@contextmanager
def _bar(description: str, total: int) -> Iterator[Advance]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:
        task = bars.add_task(escape(description), total=total)
        yield lambda amount: bars.advance(task, amount)


class _Lines:
    def __init__(self, description: str, total: int, unit: str) -> None:
        self._description, self._total, self._unit = description, total, unit
        self._done = 0
        self._started = self._logged = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            now = time.monotonic()
            if amount and (self._done >= self._total or now - self._logged >= LOG_INTERVAL_SECONDS):
                self._logged = now
                rate = self._done / max(now - self._started, 1e-6)
                log.info(
                    "%s: %d of %d %s (%.1f/s)", self._description, self._done, self._total, self._unit, rate
                )
