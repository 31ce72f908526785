"""The store's copies of the pictures at URLs, which every job shares. Several threads may use them."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from email.utils import formatdate
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked

from imagepipeline_data.cache import SEGMENT, Cache
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.hashes import sha1_of
from imagepipeline_data.sources.web.fetching import FLUSH_SECONDS
from imagepipeline_data.sources.web.freshness import DAY, Answer, Answers, answer_of
from imagepipeline_data.sources.web.traffic import Reply
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.layout import DOWNLOADS

_SEGMENTS_AT_ONCE = 64


class Place(NamedTuple):
    sha1: str
    uri: str
    offset: int
    length: int


class Copies:
    """Goes by public URLs, of which the store has only digests."""

    def __init__(self, store: Store, urls: Mapping[str, str]) -> None:
        """Takes the full URL for each public one. It holds nothing about the store's other URLs."""
        self._urls, self._digests = urls, pa.array(map(key_of, {*urls, *urls.values()}), pa.string())
        self._cache = Cache(store, DOWNLOADS.at(store, "web"), (pa.field("url", pa.string()),))
        self._answers, self._lock = Answers(store, self._digests), threading.Lock()
        self._places: dict[str, Place] = {}
        self._written: dict[str, float] = {}
        """When each known segment was."""
        self._downloads: dict[str, tuple[float, str]] = {}
        """The time and `sha1` of the last download of each URL's digest."""

    def open(self) -> None:
        """Adopts the downloads that have no answer.

        A killed run leaves such downloads. So did older releases, under the digest of the full URL.
        """
        self.refresh()
        adopted = {}
        for url, full in self._urls.items():
            if not self.answer(url) and (
                found := self._downloads.get(key_of(url)) or self._downloads.get(key_of(full))
            ):
                headers = {"last-modified": formatdate(found[0], usegmt=True)}
                adopted[key_of(url)] = Answer(found[1], time.time(), DAY, headers)
        self._answers.add(adopted)
        self._answers.merge()

    def refresh(self) -> None:
        """Learns what has been stored since, by any run."""
        with self._lock:
            self._answers.read_new()  # First, since an answer is written after its picture.
            entries = (each for each in self._cache.folder.entries() if each.name.endswith(SEGMENT))
            new = {each.name: each.modified_ns / 1e9 for each in entries if each.name not in self._written}
            self._written |= new
            uris = {name: (self._cache.folder / name).uri for name in new}
            for row in self._wanted_in(list(new)):
                sha1, download = row["sha1"], (new[row["segment"]], row["sha1"])
                self._places[sha1] = Place(sha1, uris[row["segment"]], row["offset"], row["length"])
                self._downloads[row["url"]] = max(download, self._downloads.get(row["url"], download))

    def _wanted_in(self, segments: list[str]) -> Iterator[dict[str, Any]]:
        sha1s = pa.array((answer.sha1 for answer in self._answers.latest.values()), pa.string())
        is_wanted = pc.field("url").isin(self._digests) | pc.field("sha1").isin(sha1s)
        for some in chunked(segments, _SEGMENTS_AT_ONCE):
            yield from self._cache.index_of(some, ["url"]).filter(is_wanted).to_pylist()

    def answer(self, url: str) -> Answer | None:
        return self._answers.latest.get(key_of(url))

    def place(self, url: str) -> Place | None:
        return self._places.get(answer.sha1) if (answer := self.answer(url)) else None

    @contextmanager
    def keeping(self) -> Iterator[Callable[[str, Reply], None]]:
        """Gives a function that stores a URL's reply: a picture, or a 304 for the one that is stored.

        A new picture has its place after the next `refresh`.
        """
        answers: dict[str, Answer] = {}

        def keep(url: str, reply: Reply) -> None:
            before = self.answer(url)
            if before and reply.status == 304:
                answer = answer_of(reply, before.sha1, before.headers)
            else:
                answer = answer_of(reply, sha1_of(reply.body), {})
                if not (before and before.sha1 == answer.sha1 and self.place(url)):
                    writer.add(answer.sha1, reply.body, url=key_of(url))
            if answer.fresh_seconds or not before or answer != before._replace(checked=answer.checked):
                answers[key_of(url)] = answer

        try:
            with self._cache.writer(seconds=FLUSH_SECONDS) as writer:
                yield keep
        finally:
            with self._lock:
                self._answers.add(answers)
