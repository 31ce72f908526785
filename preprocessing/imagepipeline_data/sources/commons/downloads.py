"""Fetches the thumbnails that the store lacks, into a cache that every job shares."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from more_itertools import chunked

from imagepipeline_data.cache import Cache, SegmentWriter
from imagepipeline_data.progress import progress
from imagepipeline_data.sources.commons.api import batches, open_api
from imagepipeline_data.sources.commons.contact import introduced
from imagepipeline_data.sources.commons.files import File, Thumbnail, thumbnails
from imagepipeline_data.sources.commons.settings import CommonsSettings
from imagepipeline_data.sources.web.fetching import FILES_IN_A_TURN, FLUSH_SECONDS, Fetcher, Wanted
from imagepipeline_data.sources.web.traffic import Reply, Site, open_client
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.layout import DOWNLOADS

_PICTURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|BM", re.DOTALL)


def download_cache(store: Store) -> Cache:
    """Thumbnails under their original's `sha1`. Each serves every job that needs no more `width`."""
    return Cache(store, DOWNLOADS.at(store, "commons"), (pa.field("width", pa.int32()),))


class Place(NamedTuple):
    width: int
    largest_side: int | None
    uri: str
    offset: int
    length: int


class Downloads:
    def __init__(self, store: Store, settings: CommonsSettings, files: Sequence[File], min_side: int) -> None:
        self._store, self._settings, self._side = store, settings, min_side
        self._files = {file.sha1: file for file in files}
        self._cache = download_cache(store)
        self._fetcher = Fetcher(
            settings.limits, len(files), _PICTURE.match, functools.cache(self._fetched_before)
        )
        self.places: dict[str, Place] = {}
        self.errors = self._fetcher.errors

    @property
    def count(self) -> int:
        return self._fetcher.count

    def missing(self) -> list[File]:
        self._look_up(list(self._files.values()))
        return [file for sha1, file in self._files.items() if sha1 not in self.places]

    def complete(self) -> None:
        """Afterwards each file has a place or an error."""
        missing = sorted(self.missing(), key=lambda file: file.width_for(self._side) >= file.width)
        site = Site("Commons", "commons", "media", self._settings.limits.connections)
        with progress("Downloading", len(missing)) as advance:
            for turn in chunked(missing, FILES_IN_A_TURN):
                self._look_up(turn)
                offered = self._addresses([file for file in turn if file.sha1 not in self.places])
                self.errors.update({one.file.sha1: one.error for one in offered if one.error})
                with (
                    open_client(self._store, introduced(self._settings), site) as client,
                    self._cache.writer(seconds=FLUSH_SECONDS) as writer,
                ):
                    self._look_up(turn)  # The run that had the lease may have wanted the same files.
                    wanted = [
                        Wanted(one.file.sha1, one.url, is_rationed=one.is_original)
                        for one in offered
                        if one.url and one.file.sha1 not in self.places
                    ]
                    advance(len(turn) - len(wanted))
                    self._fetcher.fetch_all(client, wanted, functools.partial(self._keep, writer), advance)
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

    def _fetched_before(self) -> str | None:
        """The address of a thumbnail that is known to render."""
        files = (self._files[sha1] for sha1 in self.places)
        known = next((file for file in files if file.width_for(self._side) < file.width), None)
        return self._addresses([known])[0].url if known else None

    def _keep(self, writer: SegmentWriter, sha1: str, reply: Reply) -> None:
        writer.add(sha1, reply.body, width=self._files[sha1].width_for(self._side))
