"""Keeps a process's own shards of a remote store on its local disk, as far as a budget allows."""

import logging
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.storage import Location

log = logging.getLogger(__name__)


class Staging:
    """Nothing waits for a copy: until it is whole, and beyond the budget, records are read from the store.

    Nothing is evicted either. Each epoch reads every shard, so the first ones are as good as any.
    """

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._copies: dict[str, Location] = {}

    def locate(self, shard: str) -> Location:
        return self._copies.get(shard) or self._folder / shard

    @contextmanager
    def staged(self, shards: Sequence[str], budget_bytes: int) -> Iterator[None]:
        if self._folder.is_local or not shards:
            yield
            return
        stop = threading.Event()
        with tempfile.TemporaryDirectory(prefix="imagepipeline-shards-") as scratch:
            arguments = (shards, Location.parse(scratch), budget_bytes, stop)
            copier = threading.Thread(target=self._copy, args=arguments, daemon=True)
            copier.start()
            try:
                yield
            finally:
                stop.set()
                copier.join()
                self._copies.clear()

    def _copy(self, shards: Sequence[str], scratch: Location, budget: int, stop: threading.Event) -> None:
        try:
            sizes = {entry.name: entry.size for entry in self._folder.entries()}
            for shard in shards:
                if sizes[shard] <= budget and not stop.is_set():
                    (self._folder / shard).copy_to(scratch / shard)
                    self._copies[shard] = scratch / shard
                    budget -= sizes[shard]
            log.info("Staged %s", ", ".join(self._copies) or "no shard")
        except (OSError, RetriableError) as error:
            log.warning("Staging stopped, so the remaining shards are read from the store: %s", error)
