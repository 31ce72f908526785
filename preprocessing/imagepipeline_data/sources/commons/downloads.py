"""Fetches the thumbnails that the store lacks, into a cache that every job shares."""

import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple
from urllib.parse import urljoin

import pyarrow as pa
import tenacity

from imagepipeline_data.cache import Cache, SegmentWriter
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.progress import Advance, progress
from imagepipeline_data.sources.commons.api import batches, open_api
from imagepipeline_data.sources.commons.files import File, Thumbnail, thumbnails
from imagepipeline_data.sources.commons.settings import CommonsSettings
from imagepipeline_data.sources.commons.traffic import (
    Busy,
    Fault,
    PacedClient,
    TooLarge,
    backoff,
    open_client,
)
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.layout import DOWNLOADS

FLUSH_SECONDS = 10.0
_FILES_IN_A_TURN = 2000  # Between turns the lease is free, so a large job does not shut out a small one.
_FAULTS_OF_FILES = 20
_FAULTY_SHARE = 0.05  # More faults than both of these lie with the servers, and not with the files.
_PICTURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|BM", re.DOTALL)


def download_cache(store: Store) -> Cache:
    """Thumbnails under their original's `sha1`. Each serves every job that needs no more `width`."""
    return Cache(store, DOWNLOADS.at(store), (pa.field("width", pa.int32()),))


class Place(NamedTuple):
    width: int
    largest_side: int | None
    uri: str
    offset: int
    length: int


class Unusable(Exception):
    """The server has refused a file in a way that no retry would change."""


class Downloads:
    def __init__(
        self, store: Store, settings: CommonsSettings, files: Sequence[File], shorter_side: int
    ) -> None:
        self._store, self._settings, self._side = store, settings, shorter_side
        self._files = {file.sha1: file for file in files}
        self._cache, self._lock = download_cache(store), threading.Lock()
        self._faults = 0
        self.places: dict[str, Place] = {}
        self.errors: dict[str, str] = {}
        """Not stored: the next run tries these again."""
        self.count = 0

    def missing(self) -> list[File]:
        self._look_up(list(self._files.values()))
        return [file for sha1, file in self._files.items() if sha1 not in self.places]

    def complete(self) -> None:
        """Afterwards each file has a place or an error."""
        missing = self.missing()
        with progress("Downloading", len(missing)) as advance:
            for turn in batches(missing, _FILES_IN_A_TURN):
                self._look_up(turn)
                offered = self._addresses([file for file in turn if file.sha1 not in self.places])
                self.errors |= {one.file.sha1: one.error for one in offered if one.error}
                with open_client(self._store, self._settings, "media") as client:
                    self._look_up(turn)  # The run that had the lease may have wanted the same files.
                    wanted = [
                        (one.file, one.url) for one in offered if one.url and one.file.sha1 not in self.places
                    ]
                    advance(len(turn) - len(wanted))
                    self._fetch_all(client, wanted, advance)
                self._look_up(turn)

    def _look_up(self, files: Sequence[File]) -> None:
        """Gives each file the place of its smallest thumbnail that is large enough."""
        sha1s = pa.array([file.sha1 for file in files], pa.string())
        for row in self._cache.index(["width"], sha1s).to_pylist():
            file, known, width = self._files[row["sha1"]], self.places.get(row["sha1"]), row["width"]
            if file.width_for(self._side) <= width < (known.width if known else 1 << 30):
                uri = (self._cache.folder / row["segment"]).uri
                self.places[file.sha1] = Place(
                    width, file.largest_side(width), uri, row["offset"], row["length"]
                )

    def _addresses(self, files: list[File]) -> list[Thumbnail]:
        by_width = defaultdict(list)
        for file in files:
            by_width[file.width_for(self._side)].append(file)
        with open_api(self._store, self._settings) as api:
            return [
                thumbnail
                for width, alike in by_width.items()
                for batch in batches(alike)
                for thumbnail in thumbnails(api, batch, width)
            ]

    def _fetch_all(self, client: PacedClient, wanted: list[tuple[File, str]], advance: Advance) -> None:
        connections = self._settings.limits.connections
        with self._cache.writer(seconds=FLUSH_SECONDS) as writer, ThreadPoolExecutor(connections) as pool:
            try:
                for done in as_completed([pool.submit(self._keep, client, writer, *one) for one in wanted]):
                    done.result()
                    advance(1)
            finally:
                client.stop()
                pool.shutdown(cancel_futures=True)

    def _keep(self, client: PacedClient, writer: SegmentWriter, file: File, url: str) -> None:
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Fault),
            stop=tenacity.stop_after_attempt(self._settings.limits.attempts),
            wait=backoff,
            sleep=client.sleep,
            reraise=True,
        )
        try:
            data = attempts(client.patiently, lambda: self._fetch(client, url))
        except (Fault, TooLarge, Unusable) as error:
            self._reject(file, error)
        else:
            with self._lock:
                writer.add(file.sha1, data, width=file.width_for(self._side))
                self.count += 1

    def _fetch(self, client: PacedClient, url: str) -> bytes:
        byte_seconds = 8e-6 / self._settings.limits.megabits_per_second
        try:
            reply = client.send("GET", url, byte_seconds=byte_seconds, follow_redirects=True)
        except Fault:
            _check_host(client, url)
            raise
        if reply.status in (401, 403):  # Probably not about this file, so it counts among the faults.
            raise Fault(f"HTTP {reply.status}")
        if reply.status != 200:
            raise Unusable(f"HTTP {reply.status}")
        if not _PICTURE.match(reply.body):  # Or an error page would be cached for good.
            raise Fault("the reply is not a picture")
        return reply.body

    def _reject(self, file: File, error: Exception) -> None:
        with self._lock:
            self.errors[file.sha1] = f"download failed: {error}"
            self._faults += isinstance(error, Fault)
            if self._faults > max(_FAULTS_OF_FILES, _FAULTY_SHARE * len(self._files)):
                raise RetriableError(
                    f"{self._faults} downloads from Commons have failed, the last with: {error}. "
                    "Try again later: what was downloaded is kept."
                )


def _check_host(client: PacedClient, url: str) -> None:
    """An outage must not use up a file's attempts. A host that answers at its root is not having one."""
    try:
        client.send("HEAD", urljoin(url, "/"))
    except Fault as fault:
        raise Busy(str(fault)) from None
