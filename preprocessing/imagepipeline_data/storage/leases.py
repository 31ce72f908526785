"""Expiring leases, so that one process at a time downloads, submits or collects, on whichever host.

A lease is a journal whose last entry says who holds it and until when. Hosts' clocks must agree to
well within a lease's duration.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.storage.documents import Document, encode_json, read_json
from imagepipeline_data.storage.journal import Journal
from imagepipeline_data.storage.store import Store

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


class Lease:
    def __init__(self, store: Store, name: str, seconds: float) -> None:
        self._journal = Journal(store, store / f"leases/{name}")
        self._name, self._seconds = name, seconds
        self._number = 0
        self._expires = 0.0

    def check(self) -> None:
        """Call before each guarded step: a holder that stalled for too long has been replaced."""
        if time.time() >= self._expires:
            raise RetriableError(f'The lease "{self._name}" ran out before it could be renewed. Try again.')

    def acquire(self, wait_seconds: float) -> None:
        deadline, announced = time.monotonic() + wait_seconds, False
        while True:
            self._number, last = _last_entry(self._journal)
            if last["expires"] <= time.time():
                if self._extend(self._seconds):
                    return
                continue
            if time.monotonic() >= deadline:
                raise RetriableError(f'{last["holder"]} holds the lease "{self._name}". Try again later.')
            if not announced:
                log.info('Waiting for %s to give up the lease "%s"', last["holder"], self._name)
                announced = True
            time.sleep(_POLL_SECONDS)

    def renew_until(self, stop: threading.Event) -> None:
        while not stop.wait(self._seconds / 3):
            with suppress(OSError, RetriableError):  # The next turn may succeed, and `check` tells if not.
                if not self._extend(self._seconds):
                    self._expires = 0.0
                    return

    def release(self) -> None:
        if self._expires:
            self._extend(0)

    def _extend(self, seconds: float) -> bool:
        expires = time.time() + seconds
        entry = encode_json(
            {"holder": f"process {os.getpid()} on {socket.gethostname()}", "expires": expires}
        )
        if not self._journal.append(entry, after=self._number):
            return False
        # Old entries are removed, so a slow writer can win a number that is long past.
        *older, newest = self._journal.numbers()
        if newest != self._number + 1:
            return False
        self._number, self._expires = newest, expires
        for number in older:
            self._journal.entry(number).remove()
        return True


def _last_entry(journal: Journal) -> tuple[int, Document]:
    while numbers := journal.numbers():
        with suppress(FileNotFoundError):  # Renewed between the listing and the reading.
            return numbers[-1], read_json(journal.entry(numbers[-1]))
    return 0, {"expires": 0.0}


def is_held(store: Store, name: str) -> bool:
    return _last_entry(Journal(store, store / f"leases/{name}"))[1]["expires"] > time.time()


@contextmanager
def hold(
    store: Store, name: str, *, seconds: float = 30.0, wait_seconds: float = float("inf")
) -> Iterator[Lease]:
    """Holds the lease for the block, renewing it. A killed holder's lease lapses within `seconds`."""
    lease, stop = Lease(store, name, seconds), threading.Event()
    lease.acquire(wait_seconds)
    renewer = threading.Thread(target=lease.renew_until, args=(stop,), daemon=True)
    renewer.start()
    try:
        yield lease
    finally:
        stop.set()
        renewer.join()
        with suppress(OSError, RetriableError):
            lease.release()
