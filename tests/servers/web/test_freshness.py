"""What becomes of a stored copy as its site changes."""

import os
import time
from pathlib import Path

import pyarrow as pa
import pytest

from imagepipeline_data.cache import Cache
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.hashes import sha1_of
from tests.support.sites import errors, listed, signed
from tests.support.sources import contents, photo
from tests.support.wiki_proxy import reply

DAY = 24 * 3600


class Changing:
    """One picture, served with a validator."""

    def __init__(self, validator="ETag", **headers):
        self.validator, self.headers, self.number, self.statuses = validator, headers, 0, []

    def __call__(self, handler):
        is_tag = self.validator == "ETag"
        mark = f'"{self.number}"' if is_tag else handler.date_time_string(1e9 + self.number)
        is_same = handler.headers["If-None-Match" if is_tag else "If-Modified-Since"] == mark
        self.statuses.append(304 if is_same else 200)
        body = b"" if is_same else photo(self.number)
        reply(self.statuses[-1], body, **{self.validator: mark}, **self.headers)(handler)


@pytest.fixture
def wait(monkeypatch):
    def forward(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return forward


@pytest.mark.parametrize(("validator", "lifetime"), [("ETag", 600), ("Last-Modified", 30 * DAY)])
def test_a_stale_picture_is_asked_about_and_fetched_only_if_it_changed(
    site, manifest, store, wait, validator, lifetime
):
    served = site.faults["*"] = Changing(
        validator, **({"cache_control": "max-age=600"} if lifetime == 600 else {})
    )
    file = manifest(site.urls(1, ["red"]))
    first = listed(store, manifest=file)
    wait(0.9 * lifetime)
    assert (listed(store, manifest=file).records, served.statuses) == (first.records, [200])
    wait(0.2 * lifetime)
    for _ in range(2):
        unchanged = listed(store, manifest=file)
        assert (unchanged.records, unchanged.downloaded, served.statuses) == (first.records, 0, [200, 304])
    for served.number in (1, 0):
        wait(1.1 * lifetime)
        assert list(contents(listed(store, manifest=file)).values()) == [photo(served.number)]


def test_a_redirect_that_has_changed_is_not_taken_for_an_unchanged_picture(site, manifest, store):
    site.faults = {"/a": Changing(cache_control="max-age=600"), "/red/0": reply(302, location="/a")}
    file = manifest(site.urls(1, ["red"]))
    listed(store, manifest=file)

    def with_the_same_tag(handler):
        reply(*((304,) if handler.headers["If-None-Match"] else (200, photo(1))), etag='"0"')(handler)

    site.faults = {"/b": with_the_same_tag, "/red/0": reply(302, location="/b")}
    assert list(contents(listed(store, manifest=file)).values()) == [photo(1)]


@pytest.mark.parametrize("status", [503, 403, 400, 404])
def test_a_copy_outlasts_an_outage_and_an_expired_signature(site, manifest, store, status):
    site.faults["*"] = Changing(cache_control="no-cache")
    file = manifest(signed(site.urls(15), "hunter"))
    first = listed(store, manifest=file)
    site.faults["*"] = reply(status)
    again = listed(store, manifest=file, web={"limits": {"patience_seconds": 0.1}})
    assert again.records == first.records
    assert "30 pictures could not be checked for changes" in again.warnings[-1]


def test_a_job_with_corrections_is_warned_of_unchecked_copies_too(site, manifest, store, tmp_path):
    site.faults["*"], file = Changing(cache_control="no-cache"), manifest(site.urls(2))
    listed(store, manifest=file)
    (tmp_path / "fix.csv").write_text(f"key,label,sha1\ngone.jpg,red,{'0' * 40}\n")
    site.faults["*"] = reply(403)
    warnings = listed(store, manifest=file, corrections=[str(tmp_path / "fix.csv")]).warnings
    assert sum("could not be checked for changes" in each for each in warnings) == 1


def test_a_picture_that_its_site_has_removed_is_rejected(site, manifest, store):
    site.faults["*"], file = Changing(cache_control="no-cache"), manifest(site.urls(1))
    listed(store, manifest=file)
    site.faults["/red/0"] = reply(410)
    assert errors(listed(store, manifest=file)) == {f"{site.origin}/red/0": "download failed: HTTP 410"}


def test_the_answers_of_many_runs_are_merged(site, manifest, store):
    served, file = Changing(cache_control="no-cache"), manifest(site.urls(1, ["red"]))
    site.faults["*"] = served
    for served.number in range(19):
        assert list(contents(listed(store, manifest=file)).values()) == [photo(served.number)]
    assert listed(store, manifest=file).downloaded == 0
    assert len(list(Path(store.root.path).glob("cache/hashes/*/*"))) < 5


def test_a_download_of_format_2_is_kept_and_later_asked_about_by_its_date(site, manifest, store, wait):
    urls = site.urls(1, ["red"])
    cache = Cache(store, store / "cache/downloads/web", (pa.field("url", pa.string()),))
    with cache.writer() as writer:
        writer.add(sha1_of(photo(0)), photo(0), url=key_of(*signed(urls, "old")))
    os.utime((cache.folder / cache.segments()[0]).path, (1e9, 1e9))
    served = site.faults["*"] = Changing("Last-Modified")

    for secret in ("old", "new"):
        assert contents(listed(store, manifest=manifest(signed(urls, secret)))) == {urls[0]: photo(0)}
    assert not site.asked
    wait(2 * DAY)
    assert (listed(store, manifest=manifest(signed(urls, "new"))).downloaded, served.statuses) == (0, [304])
