"""Fetches many files from one site, and tells a file's own trouble from the site's."""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urljoin

import tenacity

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.progress import Advance
from imagepipeline_data.sources.web.settings import DownloadLimits
from imagepipeline_data.sources.web.traffic import Busy, Fault, PacedClient, Reply, Unusable, backoff

FLUSH_SECONDS = 10.0
FILES_IN_A_TURN = 2000
"""Between turns the lease is free, so a large job does not shut out a small one."""
_FAULTS_OF_FILES = 20
_FAULTY_SHARE = 0.05  # More faults than both of these lie with the servers, and not with the files.
_SHORT_PAUSES, _SHORT_PAUSE_SECONDS = 2, 30  # These are sat out without asking whose fault they are.
_REFUSED_IN_A_ROW = 3


class Gone(Unusable):
    """The site says that it has no such file."""


class Wanted(NamedTuple):
    name: str
    url: str
    is_rationed: bool = False
    """Whether the site limits files of this kind apart from its others."""
    conditions: Mapping[str, str] | None = None
    """Headers that let the site answer 304, for a file of which the store has a copy."""


class Fetcher:
    def __init__(
        self,
        limits: DownloadLimits,
        total: int,
        is_picture: Callable[[bytes], object],
        fetched_before: Callable[[], str | None],
    ) -> None:
        """`total` counts the job's files. `fetched_before` gives a URL that an earlier run had."""
        self._limits, self._total = limits, total
        self._is_picture, self._fetched_before = is_picture, fetched_before
        self._lock = threading.Lock()
        self._faults = self._rationed_refusals = 0
        self._good_url: str | None = None
        self._others: list[str] = []
        self.errors: dict[str, str] = {}
        """By name. Not stored: the next run tries these again."""
        self.gone: set[str] = set()
        self.count = 0

    def fetch_all(
        self,
        client: PacedClient,
        wanted: Sequence[Wanted],
        keep: Callable[[str, Reply], None],
        advance: Advance,
    ) -> None:
        """Calls `keep` with each name and its reply, one at a time. Rationed files come last."""
        self._others = [each.url for each in wanted if not each.is_rationed]
        with ThreadPoolExecutor(self._limits.connections) as pool:
            try:
                ordered = sorted(wanted, key=lambda each: each.is_rationed)
                for done in as_completed([pool.submit(self._get, client, each, keep) for each in ordered]):
                    done.result()
                    advance(1)
            finally:
                client.stop()
                pool.shutdown(cancel_futures=True)

    def _get(self, client: PacedClient, file: Wanted, keep: Callable[[str, Reply], None]) -> None:
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Fault),
            stop=tenacity.stop_after_attempt(self._limits.attempts),
            wait=backoff,
            sleep=client.sleep,
            reraise=True,
        )
        refusals = itertools.count()
        try:
            reply = attempts(client.patiently, lambda: self._fetch(client, file, refusals))
        except (Fault, Unusable) as error:
            self._reject(file, error, client.site.title)
            return
        with self._lock:
            keep(file.name, reply)
            self.count += reply.status == 200
            if file.is_rationed:
                self._rationed_refusals = 0
            else:
                self._good_url = file.url

    def _fetch(self, client: PacedClient, file: Wanted, refusals: Iterator[int]) -> Reply:
        if file.is_rationed and self._rationed_refusals >= _REFUSED_IN_A_ROW:
            raise Unusable("HTTP 429 for other originals, so it was not asked for")
        try:
            reply = self._send(client, file.url, file.conditions)
        except Fault:
            _check_host(client, file.url)
            raise
        except Busy as busy:
            is_short = busy.seconds <= min(_SHORT_PAUSE_SECONDS, self._limits.patience_seconds / 4)
            if not busy.is_refusal or (is_short and next(refusals) < _SHORT_PAUSES):
                raise
            reply = self._after_a_refusal(client, file)
        # S3 answers 403 for a missing key, and a parked domain has a page at every path. From a site that
        # has just listed the file, those are about the site, and count among its faults.
        refusal = Unusable if client.site.is_listed else Fault
        if reply.status in (401, 403):
            raise refusal(f"HTTP {reply.status}")
        if reply.status == 304 and file.conditions:
            return reply
        if reply.status in (404, 410):
            raise Gone(f"HTTP {reply.status}")
        if reply.status != 200:
            raise Unusable(f"HTTP {reply.status}")
        if not self._is_picture(reply.body):  # Or an error page would be cached for good.
            raise refusal("the reply is not a picture")
        return reply

    def _after_a_refusal(self, client: PacedClient, file: Wanted) -> Reply:
        """A 429 is the file's own if the site serves another, and then refuses this one again."""
        if file.is_rationed:
            self._rationed_refusals += 1
            raise Unusable("HTTP 429: the site limits how many originals it serves")
        others = (url for url in reversed(self._others) if url != file.url)
        if other := self._good_url or self._fetched_before() or next(others, None):
            with suppress(Fault, Unusable):
                self._send(client, other)  # If that is refused too, the site is busy.
        try:
            return self._send(client, file.url, file.conditions)
        except Busy as busy:
            if not busy.is_refusal:
                raise
            raise Unusable("HTTP 429 for this file alone") from None

    def _send(self, client: PacedClient, url: str, headers: Mapping[str, str] | None = None) -> Reply:
        byte_seconds = 8e-6 / self._limits.megabits_per_second
        return client.send("GET", url, byte_seconds=byte_seconds, headers=headers, follow_redirects=True)

    def _reject(self, file: Wanted, error: Exception, site: str) -> None:
        with self._lock:
            self.errors[file.name] = f"download failed: {error}"
            self.gone.update([file.name] if isinstance(error, Gone) else [])
            self._faults += isinstance(error, Fault)
            if self._faults > max(_FAULTS_OF_FILES, _FAULTY_SHARE * self._total):
                raise RetriableError(
                    f"{self._faults} downloads from {site} have failed, the last with: {error}. "
                    "Try again later: what was downloaded is kept."
                )


def _check_host(client: PacedClient, url: str) -> None:
    """An outage must not use up a file's attempts. A host that answers at its root is not having one."""
    try:
        client.send("HEAD", urljoin(url, "/"))
    except Fault as fault:
        raise Busy(str(fault)) from None
