"""Carries containers' output to the submitter's log, through the master's key-value store."""

import collections
import itertools
import logging
import re
import threading
import time
from contextlib import suppress

from skein.exceptions import SkeinError

from imagepipeline.launch.yarn.master import Master

_PREFIX = "output/"
_SEND_SECONDS = 0.25
# With no submitter to take them, batches pile up in the master's heap of 128 MB.
_BATCH_BYTES = 16 << 10
_BATCHES_KEPT = 50
_TIME_OF_DAY = re.compile(r"^\d\d:\d\d:\d\d ")

log = logging.getLogger(__name__)


class Sender:
    """A text stream, as far as `print` and `logging` care."""

    def __init__(self, master: Master, name: str) -> None:
        self._master, self._prefix = master, f"{_PREFIX}{name}/"
        self._pending: collections.deque[str] = collections.deque()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def write(self, text: str) -> None:
        self._pending.append(text)

    def close(self, seconds: float = 3) -> None:
        """Gives the submitter a moment to take the last lines, which would end with the master."""
        self._closing.set()
        self._thread.join()
        deadline = time.monotonic() + seconds
        with suppress(SkeinError):
            while self._master.kv.count(prefix=self._prefix) and time.monotonic() < deadline:
                time.sleep(0.1)

    def _send(self) -> None:
        numbers = itertools.count()
        while self._pending or not self._closing.is_set():
            self._closing.wait(_SEND_SECONDS)
            if batch := "".join(self._pending.popleft() for _ in range(len(self._pending))):
                number = next(numbers)
                with suppress(SkeinError):
                    self._master.kv[f"{self._prefix}{number:012d}"] = batch.encode()[-_BATCH_BYTES:]
                    if number >= _BATCHES_KEPT:
                        self._master.kv.discard(f"{self._prefix}{number - _BATCHES_KEPT:012d}")


def log_output(master: Master) -> None:
    for key, batch in master.kv.pop_prefix(_PREFIX).items():
        for line in batch.decode(errors="replace").splitlines():
            name = f"[{key.split('/')[1]}] "
            log.info("%s%s", name, _TIME_OF_DAY.sub("", line).removeprefix(name))
