"""Holds Ctrl-C and SIGTERM back until training has saved its place."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_ECHO_SECONDS = 2.0
"""One Ctrl-C can arrive twice, from the terminal and from the launcher."""

log = logging.getLogger(__name__)


@contextmanager
def deferred_signals(*, announce: bool) -> Iterator[Callable[[], bool]]:
    """Yields a function that tells whether a signal came. It takes effect when the block ends.

    A second signal, a while after the first, takes effect at once.
    """
    first: list[tuple[int, float]] = []

    def note(number: int, _frame: Any) -> None:
        if not first:
            first.append((number, time.monotonic()))
            if announce:
                log.info("Stopping after this step, to save a checkpoint")
        elif time.monotonic() - first[0][1] > _ECHO_SECONDS:
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    heeded = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    handlers = {number: signal.signal(number, note) for number in heeded}
    try:
        yield lambda: bool(first)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if first:
            signal.raise_signal(first[0][0])
