"""How runs and `gc` keep out of each other's way.

A run pins a thing before it looks for it, and `gc` holds a lease while it reads the pins and deletes. So
either `gc` sees a pin, or the run sees the lease and waits. On S3, `gc` gives notice: it waits with its lease
before it reads. A run that has just seen the lease free may therefore go on while its pin is on the way.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from imagepipeline.artifacts.layout import GC_LEASE
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Document
from imagepipeline_data.storage.layout import DOWNLOADS
from imagepipeline_data.storage.leases import Lease, hold, last_tenure

INGESTING = "ingesting"


class Pin(Document):
    path: str


class _Lull(NamedTuple):
    """A moment at which no collection was under way."""

    at: float
    tenure: int
    """The number of the lease's last entry."""


_lulls: dict[Store, _Lull] = {}


def write_pin(store: Store, file: Location, pin: Pin) -> None:
    if store.notice_seconds:
        store.announce(file, pin.encode(), partial(_require_in_time, store, _wait_for_gc(store)))
        return
    if not store.read_or_set_aside(file, Pin.read):
        store.replace(file, pin.encode())
    _wait_for_gc(store)


@contextmanager
def downloads_pinned(store: Store) -> Iterator[None]:
    """Keeps `gc` off the downloads while a source is listed, as there is no run yet to pin them with."""
    with store.attempt() as scratch:
        write_pin(store, scratch / INGESTING, Pin(path=store.relative(DOWNLOADS.at(store))))
        yield


@contextmanager
def collecting(store: Store) -> Iterator[Lease]:
    """Within the block, whatever is not pinned is of use to no run, and any new pin waits for its end."""
    with hold(store, GC_LEASE) as lease:
        time.sleep(store.notice_seconds)
        yield lease


def _wait_for_gc(store: Store) -> _Lull:
    """Returns a lull after which at least half of the notice is left."""
    lull = _lulls.get(store)
    if lull and time.monotonic() < lull.at + store.notice_seconds / 2:
        return lull
    while True:
        now, (number, tenure) = time.monotonic(), last_tenure(store, GC_LEASE)
        if tenure.seconds_left <= 0:
            _lulls[store] = lull = _Lull(now, number)
            return lull
        with hold(store, GC_LEASE):
            pass


def _require_in_time(store: Store, lull: _Lull) -> None:
    if time.monotonic() >= lull.at + store.notice_seconds and last_tenure(store, GC_LEASE)[0] != lull.tenure:
        raise RetriableError(
            "This process stalled, and `gc` may have taken what it was about to use. Try again."
        )
