"""What each URL last gave, and until when RFC 9111 lets a private cache use that without asking again."""

import bisect
import itertools
import time
import uuid
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import httpx
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.credentials import public_url
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.web.traffic import Reply
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import encode_table, read_table
from imagepipeline_data.storage.layout import HASHES

DAY = 24 * 3600.0
_HEURISTIC_SHARE, _LONGEST_HEURISTIC = 0.1, 30 * DAY  # Section 4.2.2.
_PERMANENT_REDIRECTS = (301, 308)
_CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}
_KEPT_HEADERS = (*_CONDITIONS, "cache-control", "expires")
_MOST_FILES = 16
_MERGED_FOR_A_URL, _FEWEST_URLS = 8, 32_768
"""A merge holds at most so many answers for each URL of the run, however many the store has."""
_FOLDER = key_of("source.web")
_SCHEMA = pa.schema(
    [
        ("url", pa.string()),
        ("sha1", pa.string()),
        ("checked", pa.float64()),
        ("fresh_seconds", pa.float64()),
        ("headers", pa.map_(pa.string(), pa.string())),
        ("target", pa.string()),
    ]
)


class Answer(NamedTuple):
    sha1: str
    checked: float
    fresh_seconds: float
    headers: Mapping[str, str]
    target: str | None = None
    """A digest of the URL that the redirects led to, of which alone the validators speak."""

    @property
    def is_fresh(self) -> bool:
        return abs(time.time() - self.checked) < self.fresh_seconds  # A fast clock may have checked it.

    @property
    def conditions(self) -> dict[str, str]:
        return {asked: self.headers[name] for name, asked in _CONDITIONS.items() if name in self.headers}

    def is_about(self, reply: Reply) -> bool:
        return self.target in (None, _target_of(reply))


def answer_of(reply: Reply, sha1: str, before: Mapping[str, str]) -> Answer:
    """A 304 updates the headers that were stored `before`, and need not repeat them (section 4.3.4)."""
    now, headers = time.time(), {**before, **reply.headers}
    kept = {name: headers[name] for name in _KEPT_HEADERS if headers.get(name) and headers[name].isascii()}
    # Without a validator, to ask again is to download again.
    unstated = 0.0 if kept.keys() & _CONDITIONS else DAY
    seconds = min(
        [
            fresh_seconds(headers, now, unstated),
            *(_of_redirect(hop, now, unstated) for hop in reply.redirects),
        ]
    )
    return Answer(sha1, now, seconds, kept, _target_of(reply))


def fresh_seconds(headers: Mapping[str, str], now: float, unstated: float) -> float:
    """Returns a reply's freshness lifetime less its age (section 4.2). `unstated` is for one with no hint."""
    parts = (part.partition("=") for part in headers.get("cache-control", "").lower().split(","))
    directives = {name.strip(): value.strip(' "') for name, _, value in parts}
    date = _time_of(headers.get("date", "")) or now
    if "no-store" in directives or directives.get("no-cache") == "":
        return 0.0
    if "max-age" in directives:
        lifetime = _seconds(directives["max-age"])
    elif "expires" in headers:
        lifetime = (_time_of(headers["expires"]) or date) - date
    elif modified := _time_of(headers.get("last-modified", "")):
        lifetime = min(_HEURISTIC_SHARE * (date - modified), _LONGEST_HEURISTIC)
    else:
        lifetime = unstated
    return max(0.0, lifetime - max(_seconds(headers.get("age", "")), now - date))


def _of_redirect(redirect: httpx.Response, now: float, unstated: float) -> float:
    is_permanent = redirect.status_code in _PERMANENT_REDIRECTS
    return fresh_seconds(redirect.headers, now, _LONGEST_HEURISTIC if is_permanent else unstated)


def _target_of(reply: Reply) -> str:
    return key_of(public_url(reply.url)) if reply.redirects else ""


def _seconds(text: str) -> float:
    return min(float(text), 2.0**31) if text.isdecimal() else 0.0


def _time_of(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


class Answers:
    """The latest answers for some URLs' digests. They lie with the hashes of files, which do the same job."""

    def __init__(self, store: Store, digests: pa.Array) -> None:
        self._store, self._wanted = store, digests
        self._rows_in: dict[Location, int] = {}
        self.latest: dict[str, Answer] = {}

    def read_new(self) -> None:
        for file in {file for file, _ in HASHES.find(self._store, _FOLDER)} - self._rows_in.keys():
            if (table := self._store.read_or_set_aside(file, read_table)) is None:
                continue  # Another run has merged it away.
            self._rows_in[file], table = len(table), table.filter(pc.is_in(table["url"], self._wanted))
            for row in (row for batch in table.to_batches(4096) for row in batch.to_pylist()):
                url, answer = row.pop("url"), Answer(**row | {"headers": dict(row["headers"])})
                if url not in self.latest or self.latest[url].checked < answer.checked:
                    self.latest[url] = answer

    def add(self, answers: Mapping[str, Answer]) -> None:
        if answers:
            rows = [{**answer._asdict(), "url": url} for url, answer in answers.items()]
            self._write(pa.Table.from_pylist(rows, _SCHEMA))
            self.latest.update(answers)

    def merge(self) -> None:
        """Replaces many of the smallest files by one, without the answers that later ones have superseded."""
        files = sorted(self._rows_in, key=self._rows_in.__getitem__)
        totals = itertools.accumulate(map(self._rows_in.__getitem__, files))
        most_rows = _MERGED_FOR_A_URL * max(len(self._wanted), _FEWEST_URLS)
        if len(files := files[: bisect.bisect([*totals], most_rows)]) > _MOST_FILES:
            tables = filter(None, (self._store.read_or_set_aside(file, read_table) for file in files))
            rows = pa.concat_tables([_SCHEMA.empty_table(), *(table.cast(_SCHEMA) for table in tables)])
            rows = rows.sort_by([("checked", "descending")])
            self._write(rows.take(pc.index_in(rows["url"].unique(), rows["url"])))
            for file in files:
                file.remove()
                del self._rows_in[file]

    def _write(self, rows: pa.Table) -> None:
        self._store.write_once(file := HASHES.at(self._store, _FOLDER, uuid.uuid4().hex), encode_table(rows))
        self._rows_in[file] = len(rows)
