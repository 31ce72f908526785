"""MediaWiki's query API: one request at a time, with its errors and its continuation."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import urlencode

from more_itertools import chunked

from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.commons.contact import introduced
from imagepipeline_data.sources.commons.settings import CommonsSettings
from imagepipeline_data.sources.web.traffic import (
    Busy,
    Fault,
    PacedClient,
    Reply,
    Site,
    Unusable,
    open_client,
    pause_asked,
)
from imagepipeline_data.storage import Store

BATCH = 50
"""The most titles or page ids in one request, and the most thumbnails in one reply."""
_ALWAYS = {"action": "query", "format": "json", "formatversion": 2, "maxlag": 5}
_PASSING_ERRORS = ("maxlag", "ratelimited", "readonly", "internal_api_error")
_LONGEST_QUERY_STRING = 4000
_SLOW_SECONDS = 1.0

Json = dict[str, Any]
T = TypeVar("T")


class Refusal(UserError):
    """An `error` object that asking again would not change."""

    def __init__(self, api: str, error: Json) -> None:
        super().__init__(
            f"source.commons.api: {api} refused a request: {error.get('info')} ({error['code']})"
        )
        self.code = error["code"]


class Api:
    def __init__(self, client: PacedClient, settings: CommonsSettings) -> None:
        self._client, self._settings = client, settings
        self.url = settings.api

    def query(self, **parameters: Any) -> Iterator[Json]:
        """The `query` of each reply, as far as the caller reads. One may be empty and yet not the last."""
        position: Json | None = {}
        while position is not None:
            reply = self._patiently(_ALWAYS | parameters | position)
            yield reply.get("query", {})
            position = reply.get("continue")
            if position and "iistart" in position:  # A batch of one file goes on into its old versions.
                return

    def pages(self, **parameters: Any) -> tuple[list[Json], dict[str, str]]:
        """A batch of pages, each put together from its replies, and the titles that the wiki changed."""
        pages: dict[object, Json] = {}
        changed: dict[str, str] = {}
        for query in self.query(**parameters):
            for page in query.get("pages", ()):
                identity = page.get("title", page.get("pageid"))
                pages[identity] = page | pages.get(identity, {})
            for change in (*query.get("normalized", ()), *query.get("redirects", ())):
                changed[change["from"]] = change["to"]
        return list(pages.values()), changed

    def pages_titled(self, titles: Iterable[str], **parameters: Any) -> Iterator[tuple[str, Json]]:
        """Each title as it was asked, with the page that it leads to."""
        for batch in batches(titles):
            pages, changed = self.pages(titles=joined(batch), **parameters)
            by_title = {page["title"]: page for page in pages}
            for asked in batch:
                title, steps = asked, dict(changed)
                while title in steps:
                    title = steps.pop(title)
                yield asked, by_title.get(title, {"title": title, "missing": True})

    def _patiently(self, parameters: Json) -> Json:
        return self._client.patiently(lambda: self._ask(parameters))

    def _ask(self, parameters: Json) -> Json:
        # Only GET reaches Wikimedia's nearest data centre, but fifty long titles overflow a URL.
        short = len(urlencode(parameters)) <= _LONGEST_QUERY_STRING
        method, place = ("GET", "params") if short else ("POST", "data")
        options: Json = {place: parameters, "headers": self._settings.headers}
        try:
            reply = self._send(method, options)
        except Fault as fault:
            raise Busy(str(fault)) from None
        except Unusable as size:
            raise UserError(f"{self.url} sent {size}. Raise source.commons.limits.reply_megabytes.") from None
        if reply.status != 200 or "json" not in reply.headers.get("content-type", ""):
            raise UserError(self._explain(reply.status, reply.headers.get("location")))
        try:
            answer: Json = json.loads(reply.body)
        except ValueError:
            raise Busy("a reply that was cut short") from None
        if error := answer.get("error"):
            if error["code"].startswith(_PASSING_ERRORS):
                raise Busy(f'the error "{error["code"]}"', pause_asked(reply.headers))
            raise Refusal(self.url, error)
        return answer

    def _send(self, method: str, options: Json) -> Reply:
        """Wikimedia's robot policy asks for a rest after each request that was slow to serve."""
        self._client.await_turn()  # Our own wait does not count.
        started = time.monotonic()
        try:
            return self._client.send(method, self.url, gap=request_seconds(self._settings), **options)
        finally:
            if time.monotonic() - started > _SLOW_SECONDS and (rest := self._settings.limits.rest_seconds):
                self._client.pause_all(rest)

    def _explain(self, status: int, location: str | None) -> str:
        if status in (401, 403):
            fix = "Check `contact` and `headers`: the site may have blocked this address or this user agent."
        elif location:
            fix = f"It has moved to {location.partition('?')[0]}."
        else:
            fix = "Give the address of the wiki's api.php."
        return f'source.commons.api: "{self.url}" answered with HTTP {status} and not with data. {fix}'


@contextmanager
def open_api(store: Store, settings: CommonsSettings) -> Iterator[Api]:
    with open_client(store, introduced(settings), Site("Commons", "commons", "api")) as client:
        client.leave_alone(request_seconds(settings))  # The last holder may have asked a moment ago.
        yield Api(client, settings)


def request_seconds(settings: CommonsSettings) -> float:
    return 60 / settings.limits.requests_per_minute


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    return chunked(items, BATCH)


def joined(items: Iterable[object]) -> str:
    return "|".join(map(str, items))
