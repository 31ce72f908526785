"""Progress of long work: a bar on a terminal, periodic lines in a log."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

LOG_INTERVAL_SECONDS = 10.0
QUIET_SECONDS = 25.0
"""No step goes without a line in the log for longer than this."""

log = logging.getLogger(__name__)

Advance = Callable[[int], None]


class _Heartbeat(logging.Handler):
    """Names the innermost step under way whenever the log has been quiet for a while."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[str | None, float]] = []
        """What each step is doing, or None while a bar shows it, and when it began."""
        self._last_line = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self._last_line = time.monotonic()

    @contextmanager
    def during(self, doing: str | None) -> Iterator[None]:
        step, done = (doing, time.monotonic()), threading.Event()
        for package in ("imagepipeline", "imagepipeline_data"):
            logging.getLogger(package).addHandler(self)
        self.steps.append(step)
        threading.Thread(target=self._beat, args=(step, done), daemon=True).start()
        try:
            yield
        finally:
            done.set()
            self.steps.remove(step)

    def tell(self, state: str) -> None:
        for doing, began in self.steps[-1:]:
            now = time.monotonic()
            if doing and now - max(self._last_line, self.steps[0][1]) >= LOG_INTERVAL_SECONDS:
                self._last_line = now
                log.info("Still %s: %s (%.0f s)", doing, state, now - began)

    def _beat(self, step: tuple[str | None, float], done: threading.Event) -> None:
        doing, began = step
        while doing and not done.wait(QUIET_SECONDS / 25):
            now = time.monotonic()
            if self.steps[-1:] == [step] and now - max(self._last_line, self.steps[0][1]) >= QUIET_SECONDS:
                self._last_line = now
                log.info("Still %s (%.0f s)", doing, now - began)


_heartbeat = _Heartbeat()


def activity(doing: str) -> AbstractContextManager[None]:
    """Marks work that cannot count its progress. If it takes long, the log says "Still DOING"."""
    return _heartbeat.during(doing)


def so_far(state: str) -> None:
    """Says how far the innermost `activity` has got. It is logged only if the log has been quiet a while."""
    _heartbeat.tell(state)


@contextmanager
def progress(description: str, total: int, unit: str = "pictures") -> Iterator[Advance]:
    """Yields a function, safe to call from any thread, that adds to the amount done."""
    if total and sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        with _bar(description, total) as advance, _heartbeat.during(None):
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
