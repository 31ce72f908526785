"""Requests that keep to a site's limits, over every run that shares a store.

Each site has a lease. Only the run that holds it sends requests, so its pace is the pace of all.
"""

import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from string import punctuation
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar
from urllib.parse import quote

import httpx
import tenacity

from imagepipeline_data.credentials import without_credentials
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.proxies import check_proxy_variables
from imagepipeline_data.sources.web.hosts import Forbidden, HostGuard
from imagepipeline_data.sources.web.settings import DownloadLimits
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.latest import Latest
from imagepipeline_data.storage.layout import COMMONS_PAUSES
from imagepipeline_data.storage.leases import Lease, hold

LEASE_SECONDS = 30.0
_DEFAULT_PAUSE_SECONDS = 5.0
_LOGGERS_OF_URLS = ("httpx", "httpcore.http11")  # Their lines reach any program that logs at INFO or DEBUG.
backoff = tenacity.wait_exponential(multiplier=0.25, max=30)

log = logging.getLogger(__name__)

T = TypeVar("T")


class Site(NamedTuple):
    title: str
    section: str
    """Its settings are `source.SECTION`."""
    name: str
    """Of its lease and its pause."""
    connections: int = 1
    hosts: Sequence[str] | None = None
    """Those that may be asked. None where the job itself gives the address."""

    @property
    def is_listed(self) -> bool:
        """Whether it is one of a manifest's hosts, some of which may be gone or have lost files."""
        return self.section == "web"


class ClientSettings(Protocol):
    @property
    def contact(self) -> str | None: ...

    @property
    def proxy(self) -> str | None: ...

    @property
    def ca_bundle(self) -> str | None: ...

    @property
    def limits(self) -> DownloadLimits: ...


class Busy(Exception):
    """The server is down, or wants to be left alone for `seconds`. The request itself is fine."""

    def __init__(self, reason: str, seconds: float = 0.0, *, is_refusal: bool = False) -> None:
        super().__init__(reason)
        self.seconds = seconds
        self.is_refusal = is_refusal
        """A 429, which may also be meant for one file alone."""


class Fault(Exception):
    """A server's error or a reply that never ends. It may lie with the request or with the server."""


class Unusable(Exception):
    """No retry would help: the file is gone, too large, or on a host that the job does not allow."""


class Untrusted(UserError):
    """A host's certificate cannot be verified."""


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes
    url: str
    """Where the redirects led."""
    redirects: Sequence[httpx.Response]


class PacedClient:
    def __init__(
        self, site: Site, limits: DownloadLimits, client: httpx.Client, lease: Lease, pause: Latest
    ) -> None:
        self.site, self._limits, self._client, self._lease, self._pause = site, limits, client, lease, pause
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._free_at = 0.0

    def leave_alone(self, seconds: float) -> None:
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic() + seconds)

    def pause_all(self, seconds: float) -> None:
        """Holds back every connection, and whichever run holds the lease next."""
        self.leave_alone(seconds)
        with self._lock:
            left = self._free_at - time.monotonic()
            self._pause.write({"until": time.time() + left, "seconds": left})

    def await_turn(self) -> None:
        self._take_turn(0)

    def stop(self) -> None:
        """Ends the waits of other threads."""
        self._stopped.set()

    def sleep(self, seconds: float) -> None:
        if self._stopped.wait(seconds):
            raise RetriableError("The download was stopped.")

    def send(
        self, method: str, url: str, *, gap: float = 0.0, byte_seconds: float = 0.0, **options: Any
    ) -> Reply:
        """One request. The next starts at least `gap` later, and each byte takes `byte_seconds`."""
        self._take_turn(gap)
        deadline = time.monotonic() + self._limits.reply_seconds
        try:
            with self._client.stream(method, url, **options) as response:
                status = f"HTTP {response.status_code}"
                is_refusal = response.status_code == 429
                if is_refusal or (response.is_error and "retry-after" in response.headers):
                    reason = f"{status} for {response.url.path}"
                    raise Busy(reason, pause_asked(response.headers), is_refusal=is_refusal)
                if response.is_server_error:
                    raise Fault(status)
                body = self._read(response, deadline, byte_seconds)
                return Reply(
                    response.status_code, response.headers, body, str(response.url), response.history
                )
        except Forbidden as error:
            raise Unusable(str(error)) from None
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            host = error.request.url.host
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Untrusted(
                    f"The certificate of {host} is not trusted: {error}. "
                    f"Give its authority's file as source.{self.site.section}.ca_bundle."
                ) from None
            if self.site.is_listed and _is_unknown_name(error):
                raise Unusable(f"there is no host called {host}") from None
            raise Busy(f"no connection to {host}: {error}") from None
        except httpx.TimeoutException:
            raise self._too_slow() from None
        except (httpx.RequestError, httpx.InvalidURL, UnicodeError) as error:  # A redirect may lead anywhere.
            raise Fault(f"a broken reply: {error}") from None

    def patiently(self, call: Callable[[], T]) -> T:
        """Repeats the call for as long as the server is busy and `limits.patience_seconds` allow."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Busy),
            after=self._note_pause,
            wait=lambda state: max(_busy(state).seconds, backoff(state)),
            stop=tenacity.stop_before_delay(self._limits.patience_seconds),
            before_sleep=lambda state: log.info(
                "Waiting %.1f s after %s", state.upcoming_sleep, _busy(state)
            ),
            sleep=self.sleep,
            retry_error_callback=self._give_up,
        )(call)

    def _read(self, response: httpx.Response, deadline: float, byte_seconds: float) -> bytes:
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > self._limits.reply_megabytes * 1e6:
                raise Unusable(f"more than {self._limits.reply_megabytes:g} MB")
            if time.monotonic() > deadline:
                raise self._too_slow()
            if byte_seconds:
                deadline += self._take_turn(len(chunk) * byte_seconds)  # Our own delay is not the server's.
        return bytes(body)

    def _too_slow(self) -> Fault:
        return Fault(f"no whole reply in {self._limits.reply_seconds:g} s")

    def _take_turn(self, seconds: float) -> float:
        """Waits for its turn, keeps other requests off for `seconds`, and returns how long the wait was."""
        started, delay = time.monotonic(), 0.0
        while True:
            self.sleep(delay)
            self._lease.check()
            with self._lock:
                now = time.monotonic()
                if (delay := self._free_at - now) <= 0:
                    self._free_at = now + seconds
                    return now - started

    def _note_pause(self, state: tenacity.RetryCallState) -> None:
        if seconds := _busy(state).seconds:
            self.pause_all(seconds)

    def _give_up(self, state: tenacity.RetryCallState) -> NoReturn:
        raise RetriableError(
            f"{self.site.title} is not available ({_busy(state)}), and "
            f"source.{self.site.section}.limits.patience_seconds is {self._limits.patience_seconds:g}. "
            "Try again later: what was downloaded is kept."
        )


@contextmanager
def open_client(store: Store, settings: ClientSettings, site: Site) -> Iterator[PacedClient]:
    # The lease is outermost: our connections are closed before the next holder opens its own.
    with (
        hold(store, f"{site.section}-{site.name}", seconds=LEASE_SECONDS) as lease,
        _http(settings, site) as http,
    ):
        pause = Latest(store, COMMONS_PAUSES, site.name)
        asked = pause.read()
        left = asked.get("until", 0.0) - time.time()
        if left > asked.get("seconds", left):  # Written under a fast clock, so count it from now, once.
            left = asked["seconds"]
            pause.write({"until": time.time() + left, "seconds": left})
        if left > settings.limits.patience_seconds:
            raise RetriableError(
                f"{site.title} asked to be left alone for another {left:.0f} s. Try again then."
            )
        client = PacedClient(site, settings.limits, http, lease, pause)
        client.leave_alone(left)
        yield client


def pause_asked(headers: httpx.Headers) -> float:
    """`Retry-After`, which holds seconds or a date."""
    text = headers.get("retry-after", "")
    if text.isdecimal():
        return float(text)
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    return _DEFAULT_PAUSE_SECONDS


def _http(settings: ClientSettings, site: Site) -> httpx.Client:
    for name in _LOGGERS_OF_URLS:
        logging.getLogger(name).addFilter(_hide_credentials)
    if not settings.proxy:
        check_proxy_variables()
    contact = quote(settings.contact or "no contact given", safe=punctuation + " ")
    return httpx.Client(
        headers={
            "User-Agent": f"ImagePipeline/{version('imagepipeline')} ({contact}) httpx/{httpx.__version__}"
        },
        limits=httpx.Limits(max_connections=site.connections),  # Over all hosts, idle connections included.
        timeout=settings.limits.reply_seconds,
        proxy=settings.proxy,
        verify=_authorities(settings.ca_bundle, site) if settings.ca_bundle else True,
        event_hooks={"request": [] if site.hosts is None else [HostGuard(site.hosts).check]},
    )


def _is_unknown_name(error: BaseException | None) -> bool:
    """Returns whether the resolver said that there is no such name. One that cannot be reached says less."""
    while error and not isinstance(error, socket.gaierror):
        error = error.__cause__ or error.__context__
    return isinstance(error, socket.gaierror) and error.errno in (socket.EAI_NONAME, socket.EAI_NODATA)


def _hide_credentials(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_credentials(record.getMessage()), ()
    return True


def _authorities(bundle: str, site: Site) -> ssl.SSLContext:
    try:
        with Location.parse(bundle).local_copy() as file:
            return ssl.create_default_context(cafile=file)
    except OSError as error:
        raise UserError(
            f'source.{site.section}.ca_bundle: cannot use "{bundle}" ({error}). '
            "Give a file of PEM certificates."
        ) from None


def _busy(state: tenacity.RetryCallState) -> Busy:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, Busy)
    return error
