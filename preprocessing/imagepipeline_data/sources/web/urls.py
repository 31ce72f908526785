"""The pictures that a manifest lists by URL. Each is fetched once, and asked about when it has gone stale."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import httpx
import pyarrow.compute as pc

from imagepipeline_data.errors import RetriableError, UserError, counted
from imagepipeline_data.keys import key_of
from imagepipeline_data.progress import Advance, progress
from imagepipeline_data.sources.listing import Listing, Record, records_of, table_of
from imagepipeline_data.sources.web.copies import Copies
from imagepipeline_data.sources.web.fetching import FILES_IN_A_TURN, Fetcher, Wanted
from imagepipeline_data.sources.web.hosts import is_allowed
from imagepipeline_data.sources.web.settings import WebSettings
from imagepipeline_data.sources.web.traffic import Reply, Site, Untrusted, open_client
from imagepipeline_data.storage import Store

_HOSTS_AT_ONCE = 8
_PATIENCE_WITH_A_COPY = 5.0
_NO_PICTURE = re.compile(rb"\s*(<!doctype html|<html|\{|$)", re.IGNORECASE)


@dataclass
class Outages:
    """The hosts that were down during all of a source's downloads."""

    max_rejected: float
    urls: int | None = None
    """How many the source has, if they come a stretch at a time."""
    losses: list[tuple[int, Exception]] = field(default_factory=list)

    def check(self, urls: int) -> None:
        """Leaves the run to a retry if those hosts have too many of the pictures."""
        if (share := sum(lost for lost, _ in self.losses) / max(self.urls or urls, 1)) > self.max_rejected:
            _, worst = max(self.losses, key=lambda loss: loss[0])
            raise type(worst)(
                f"{worst} If it is gone for good, raise preprocess.max_rejected: such hosts have {share:.1%} "
                "of the pictures."
            )


def with_downloads(listing: Listing, settings: WebSettings, store: Store, outages: Outages) -> Listing:
    """Gives each record that has a URL its place in the cache, or an error. None keeps its credentials."""
    if not len(listed := listing.records.filter(pc.field("reader") == "url")):
        return listing
    wanted = listed.filter(pc.field("error").is_null())
    urls = dict(zip(wanted["uri"].to_pylist(), wanted["member"].to_pylist(), strict=True))
    if urls and not settings.hosts:
        raise UserError(
            f"The source lists URLs, such as {next(iter(urls))}, and source.web.hosts allows none. A source "
            "that an Airflow trigger names may download only if it is in the jobs folder. Move it there."
        )
    downloads = _Downloads(store, settings, urls, outages)
    downloads.complete()
    records = table_of(map(downloads.placed, records_of(listing.records)))
    return replace(listing, records=records, downloaded=downloads.count).warning_of(*downloads.warnings())


class _Downloads:
    def __init__(
        self, store: Store, settings: WebSettings, urls: Mapping[str, str], outages: Outages
    ) -> None:
        """`urls` has the full URL for each public one. Only requests get to see the full ones."""
        self._store, self._settings, self._full, self._outages = store, settings, urls, outages
        self._copies = Copies(store, urls)
        self._errors: dict[str, str] = {}
        self._unchecked: dict[str, str] = {}
        """Why each stale copy is used as it is."""
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self.count = 0

    def complete(self) -> None:
        by_host = self._by_host()
        self._copies.open()
        missing = {host: [*filter(self._is_missing, urls)] for host, urls in by_host.items()}
        stale = {host: [*filter(self._is_stale, urls)] for host, urls in by_host.items()}
        self._for_each_host(
            "Downloading", missing, lambda host, step: self._download(host, by_host[host], step)
        )
        self._outages.check(len(self._full))
        self._for_each_host(
            "Checking for changes", stale, lambda host, step: self._revalidate(host, stale[host], step)
        )

    def placed(self, record: Record) -> Record:
        if record.reader != "url":
            return record
        if record.error or record.uri is None or record.uri in self._errors:
            return record._replace(uri=None, member=None, error=record.error or self._errors[str(record.uri)])
        place = self._copies.place(record.uri)
        assert place
        page = record.page if self._full[record.uri] == record.uri else ""
        return record._replace(reader="span", member=None, page=page, **place._asdict())

    def warnings(self) -> list[str]:
        if not self._unchecked:
            return []
        url, reason = min(self._unchecked.items())
        return [
            f"{counted(len(self._unchecked), 'picture')} could not be checked for changes, so the store's "
            f'copy is used. The first is "{url}": {reason.removeprefix("download failed: ")}.'
        ]

    def _by_host(self) -> dict[str, list[str]]:
        by_host = defaultdict(list)
        for url, full in self._full.items():
            problem = None
            try:
                address = httpx.URL(url)
                problem = "its login has a character such as / or #, which must be percent-encoded"
                httpx.URL(full)
                if is_allowed(address.host, self._settings.hosts):
                    by_host[address.netloc.decode()].append(url)
                else:
                    self._errors[url] = f'the host "{address.host}" is not in source.web.hosts'
            except (httpx.InvalidURL, UnicodeError) as error:  # It may quote a part of the password.
                self._errors[url] = f"it is not a URL: {problem or error}"
        return by_host

    def _is_missing(self, url: str) -> bool:
        return self._copies.place(url) is None

    def _is_stale(self, url: str) -> bool:
        answer = self._copies.answer(url)
        return answer is not None and not answer.is_fresh and not self._is_missing(url)

    def _for_each_host(
        self, title: str, urls: Mapping[str, list[str]], work: Callable[[str, Advance], None]
    ) -> None:
        if not (hosts := [host for host, some in urls.items() if some]):
            return
        with (
            progress(title, sum(map(len, urls.values()))) as advance,
            ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool,
        ):
            try:
                list(pool.map(lambda host: work(host, advance), hosts))
            except BaseException:
                self._stopped.set()
                raise
        self._copies.refresh()

    def _download(self, host: str, urls: list[str], advance: Advance) -> None:
        missing = [*filter(self._is_missing, urls)]
        earlier = next((self._full[url] for url in urls if not self._is_missing(url)), None)
        fetcher = Fetcher(self._settings.limits, len(urls), _may_be_picture, lambda: earlier)

        def wanted(url: str) -> Wanted | None:
            return Wanted(url, self._full[url]) if self._is_missing(url) else None

        try:
            self._ask(host, missing, wanted, self._settings, fetcher, advance)
        except (RetriableError, Untrusted) as outage:
            self._copies.refresh()
            lost = [*filter(self._is_missing, missing)]
            self._errors.update(dict.fromkeys(lost, f"download failed: {host} is not available"))
            self._outages.losses.append((len(lost), outage))
        with self._lock:
            self._errors.update(fetcher.errors)
            self.count += fetcher.count

    def _revalidate(self, host: str, urls: list[str], advance: Advance) -> None:
        """A copy outlasts an outage or an expired signature, so neither is waited for."""
        patience = min(self._settings.limits.patience_seconds, _PATIENCE_WITH_A_COPY)
        limits = self._settings.limits.model_copy(update={"attempts": 1, "patience_seconds": patience})
        settings = self._settings.model_copy(update={"limits": limits})
        fetcher = Fetcher(limits, len(urls), _may_be_picture, lambda: None)
        pending = set(urls)

        def conditional(url: str) -> Wanted | None:
            answer = self._copies.answer(url)
            if answer and not answer.is_fresh:
                return Wanted(url, self._full[url], conditions=answer.conditions)
            pending.discard(url)
            return None

        def plain(url: str) -> Wanted:
            return Wanted(url, self._full[url])

        reason = f"{host} is not available"
        try:
            self._ask(host, urls, conditional, settings, fetcher, advance, pending.discard)
            moved = sorted(pending - fetcher.errors.keys())
            self._ask(host, moved, plain, settings, fetcher, lambda _: None, pending.discard)
        except Untrusted as error:
            reason = str(error).rstrip(".")
        except RetriableError:
            pass
        # To expired credentials, some sites say that the file is gone.
        gone = {url for url in fetcher.gone if self._full[url] == url}
        with self._lock:
            self._errors.update({url: fetcher.errors[url] for url in gone})
            self._unchecked.update({url: fetcher.errors.get(url, reason) for url in pending - gone})
            self.count += fetcher.count

    def _ask(
        self,
        host: str,
        urls: list[str],
        request_for: Callable[[str], Wanted | None],
        settings: WebSettings,
        fetcher: Fetcher,
        advance: Advance,
        on_kept: Callable[[str], object] = lambda url: None,
    ) -> None:
        site = Site(host, "web", key_of(host), settings.limits.connections, settings.hosts)

        def keep(url: str, reply: Reply) -> None:
            # A 304 from the new target of a redirect says nothing about the picture that is stored.
            if reply.status != 304 or ((answer := self._copies.answer(url)) and answer.is_about(reply)):
                store(url, reply)
                on_kept(url)
            if self._stopped.is_set():
                raise RetriableError("The download was stopped.")

        for start in range(0, len(urls), FILES_IN_A_TURN):
            turn = urls[start : start + FILES_IN_A_TURN]
            with open_client(self._store, settings, site) as client, self._copies.keeping() as store:
                self._copies.refresh()  # The run that had the lease may have wanted the same files.
                wanted = [*filter(None, map(request_for, turn))]
                advance(len(turn) - len(wanted))
                fetcher.fetch_all(client, wanted, keep, advance)


def _may_be_picture(data: bytes) -> bool:
    return not _NO_PICTURE.match(data)
