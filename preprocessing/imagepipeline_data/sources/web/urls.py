"""The pictures that a manifest lists by URL. Each is fetched once, into a cache that every job shares."""

import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import httpx
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.progress import Advance, progress
from imagepipeline_data.sources.hashes import sha1_of
from imagepipeline_data.sources.listing import Listing, Record, records_of, table_of
from imagepipeline_data.sources.web.fetching import FILES_IN_A_TURN, FLUSH_SECONDS, Fetcher, Wanted
from imagepipeline_data.sources.web.settings import WebSettings
from imagepipeline_data.sources.web.traffic import Site, Untrusted, is_allowed, open_client
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.layout import DOWNLOADS

_HOSTS_AT_ONCE = 8
_UNAVAILABLE_SHARE = 0.05  # Past this, the run is tried again instead of going on without those pictures.
_NO_PICTURE = re.compile(rb"\s*(<!doctype html|<html|\{|$)", re.IGNORECASE)


def url_cache(store: Store) -> Cache:
    """Files under the `sha1` of their bytes. `url` is a hash, since a signed URL is a secret."""
    return Cache(store, DOWNLOADS.at(store, "web"), (pa.field("url", pa.string()),))


def with_downloads(listing: Listing, settings: WebSettings, store: Store) -> Listing:
    """Gives each record that has a URL its place in the cache, or an error."""
    is_wanted = (pc.field("reader") == "url") & pc.field("error").is_null()
    if not (urls := listing.records.filter(is_wanted)["uri"].unique().to_pylist()):
        return listing
    if not settings.hosts:
        raise UserError(
            f"The source lists URLs, such as {urls[0]}, and source.web.hosts allows none. A source that an "
            "Airflow trigger names may download only if it is in the jobs folder. Move it there."
        )
    downloads = _Downloads(store, settings)
    downloads.complete(urls)
    records = table_of(map(downloads.placed, records_of(listing.records)))
    return replace(listing, records=records, downloaded=downloads.count)


class _Downloads:
    def __init__(self, store: Store, settings: WebSettings) -> None:
        self._store, self._settings, self._cache = store, settings, url_cache(store)
        self._places: dict[str, dict[str, Any]] = {}
        self._segments: set[str] = set()
        self._errors: dict[str, str] = {}
        self._outages: list[tuple[int, Exception]] = []
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self.count = 0

    def complete(self, urls: Sequence[str]) -> None:
        by_host = defaultdict(list)
        for url in urls:
            try:
                address = httpx.URL(url)
                if is_allowed(address.host, self._settings.hosts):
                    by_host[address.netloc.decode()].append(url)
                else:
                    self._errors[url] = f'the host "{address.host}" is not in source.web.hosts'
            except (httpx.InvalidURL, UnicodeError) as error:
                self._errors[url] = f"it is not a URL: {error}"
        self._look_up()
        missing = {host: count for host, some in by_host.items() if (count := len(self._missing(some)))}
        with (
            progress("Downloading", sum(missing.values())) as advance,
            ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool,
        ):
            try:
                list(pool.map(lambda host: self._from_host(host, by_host[host], advance), missing))
            finally:
                self._stopped.set()
        self._look_up()
        if sum(lost for lost, _ in self._outages) > _UNAVAILABLE_SHARE * len(urls):
            raise max(self._outages, key=lambda outage: outage[0])[1]

    def placed(self, record: Record) -> Record:
        if record.reader != "url" or record.error or record.uri is None:
            return record
        if record.uri in self._errors:
            return record._replace(uri=None, error=self._errors[record.uri])
        place = self._places[key_of(record.uri)]
        return record._replace(
            reader="span",
            uri=(self._cache.folder / place["segment"]).uri,
            **{name: place[name] for name in ("sha1", "offset", "length")},
        )

    def _missing(self, urls: Sequence[str]) -> list[str]:
        return [url for url in urls if key_of(url) not in self._places]

    def _look_up(self) -> None:
        with self._lock:
            if new := [name for name in self._cache.segments() if name not in self._segments]:
                self._places |= {row["url"]: row for row in self._cache.index_of(new, ["url"]).to_pylist()}
                self._segments.update(new)

    def _from_host(self, host: str, urls: list[str], advance: Advance) -> None:
        limits, missing = self._settings.limits, self._missing(urls)
        site = Site(host, "web", key_of(host), limits.connections, self._settings.hosts)
        earlier = next((url for url in urls if key_of(url) in self._places), None)
        fetcher = Fetcher(limits, len(urls), lambda data: not _NO_PICTURE.match(data), lambda: earlier)

        def keep(url: str, data: bytes) -> None:
            writer.add(sha1_of(data), data, url=key_of(url))
            if self._stopped.is_set():
                raise RetriableError("The download was stopped.")

        try:
            for start in range(0, len(missing), FILES_IN_A_TURN):
                turn = missing[start : start + FILES_IN_A_TURN]
                with (
                    open_client(self._store, self._settings, site) as client,
                    self._cache.writer(seconds=FLUSH_SECONDS) as writer,
                ):
                    self._look_up()  # The run that had the lease may have wanted the same files.
                    wanted = [Wanted(url, url) for url in self._missing(turn)]
                    advance(len(turn) - len(wanted))
                    fetcher.fetch_all(client, wanted, keep, advance)
        except (RetriableError, Untrusted) as outage:
            self._look_up()
            lost = self._missing(missing)
            self._errors.update(dict.fromkeys(lost, f"download failed: {host} is not available"))
            self._outages.append((len(lost), outage))
        with self._lock:
            self._errors.update(fetcher.errors)
            self.count += fetcher.count
