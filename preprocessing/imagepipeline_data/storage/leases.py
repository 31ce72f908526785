"""Expiring leases, so that one process at a time downloads, submits or collects, on whichever host.

A lease is a journal whose last entry says who holds it and until when. Hosts' clocks must agree to well
within a lease's duration. If a holder's clock was fast, its lease still ends: a holder renews three times
in each duration, so a waiter takes over when it has seen no renewal for that long.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.progress import activity
from imagepipeline_data.storage.damage import Damaged, Missing
from imagepipeline_data.storage.documents import Document
from imagepipeline_data.storage.journal import Journal
from imagepipeline_data.storage.layout import LEASES
from imagepipeline_data.storage.store import Store

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_DEFAULT_SECONDS = 30.0


class Tenure(Document):
    holder: str = "nobody"
    expires: float
    """In seconds since 1970, or 0 once it is released."""
    seconds: float = _DEFAULT_SECONDS

    @property
    def seconds_left(self) -> float:
        return self.expires - time.time()


class Lease:
    def __init__(self, store: Store, name: str, seconds: float) -> None:
        self._journal = Journal(store, LEASES.at(store, name))
        self._name, self._seconds = name, seconds
        self._lock = threading.Lock()
        self._number = 0
        self._expires = 0.0

    def check(self) -> None:
        """Call before each guarded step: a holder that stalled for too long may have been replaced."""
        if time.time() >= self._expires and not self._renew():
            raise RetriableError(
                f'This process stalled, and another has taken over its lease "{self._name}". Try again.'
            )

    def acquire(self, wait_seconds: float) -> None:
        self._number, last = _last_entry(self._journal)
        if last.seconds_left <= 0 and self._extend(self._seconds):
            return
        with activity(f'waiting for the lease "{self._name}"'):
            self._wait(time.monotonic() + wait_seconds)

    def renew_until(self, stop: threading.Event) -> None:
        while not stop.wait(self._seconds / 3):
            with suppress(OSError, RetriableError):  # The next turn may succeed, and `check` tells if not.
                if not self._renew():
                    return

    def release(self) -> None:
        if self._expires:
            self._extend(0)

    def _wait(self, deadline: float) -> None:
        holder, watched, since = None, None, 0.0
        while True:
            self._number, last = _last_entry(self._journal)
            if self._number != watched:
                watched, since = self._number, time.monotonic()
            if last.seconds_left <= 0 or time.monotonic() - since > last.seconds:
                if self._extend(self._seconds):
                    return
                continue
            is_from_a_fast_clock = last.seconds_left > 2 * last.seconds
            if time.monotonic() >= deadline + is_from_a_fast_clock * (last.seconds + 1):
                raise RetriableError(f'{last.holder} holds the lease "{self._name}". Try again later.')
            if holder != last.holder:
                holder = last.holder
                log.info('Waiting for %s to give up the lease "%s"', holder, self._name)
                if is_from_a_fast_clock:
                    log.warning(
                        "Its clock was ahead of this host's. The lease ends in %g s unless it is renewed.",
                        last.seconds,
                    )
            time.sleep(_POLL_SECONDS)

    def _renew(self) -> bool:
        with self._lock:
            if not (self._expires and self._extend(self._seconds)):
                self._expires = 0.0
            return bool(self._expires)

    def _extend(self, seconds: float) -> bool:
        expires = time.time() + seconds if seconds else 0.0
        holder = f"process {os.getpid()} on {socket.gethostname()}"
        entry = Tenure(holder=holder, expires=expires, seconds=seconds)
        if not self._journal.append(entry.encode(), after=self._number):
            return False
        # Old entries are removed, so a slow writer can win a number that is long past.
        *older, newest = self._journal.numbers()
        if newest != self._number + 1:
            return False
        self._number, self._expires = newest, expires
        for number in older:
            self._journal.entry(number).remove()
        return True


def _last_entry(journal: Journal) -> tuple[int, Tenure]:
    while numbers := journal.numbers():
        try:
            return numbers[-1], Tenure.read(journal.entry(numbers[-1]))
        except Missing:  # Renewed between the listing and the reading.
            continue
        except Damaged as damage:  # It stays where it is, so that its number is not given out twice.
            log.warning("%s The lease counts as free, and its next holder replaces the file.", damage)
            return numbers[-1], Tenure(expires=0)
    return 0, Tenure(expires=0)


def last_tenure(store: Store, name: str) -> tuple[int, Tenure]:
    """Also returns its number, which changes whenever the lease is taken, renewed or released."""
    return _last_entry(Journal(store, LEASES.at(store, name)))


def is_held(store: Store, name: str) -> bool:
    return last_tenure(store, name)[1].seconds_left > 0


@contextmanager
def hold(
    store: Store, name: str, *, seconds: float = _DEFAULT_SECONDS, wait_seconds: float = float("inf")
) -> Iterator[Lease]:
    """Holds the lease for the block, renewing it. A killed holder's lease lapses within `seconds`."""
    lease, stop = Lease(store, name, seconds), threading.Event()
    lease.acquire(wait_seconds)
    store.look_again(store.root)  # A lease is where processes wait for each other's work.
    renewer = threading.Thread(target=lease.renew_until, args=(stop,), daemon=True)
    renewer.start()
    try:
        yield lease
    finally:
        stop.set()
        renewer.join()
        store.look_again(store.root)
        with suppress(OSError, RetriableError):
            lease.release()
