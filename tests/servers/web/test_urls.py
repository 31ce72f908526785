"""Manifests that list URLs, on web servers of the test's own."""

import json
import logging
import os
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack
from http.server import ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imagepipeline
from imagepipeline.maintenance.provenance import uses_of
from imagepipeline.picking.sheets import places_of
from imagepipeline.spec import load_job
from imagepipeline_airflow.forms import SourceForm, request_from
from imagepipeline_airflow.mistakes import Mistakes
from imagepipeline_airflow.params import training_params
from imagepipeline_data.cache import Cache
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.hashes import sha1_of
from imagepipeline_data.storage import Location
from tests.support import sources, tiny
from tests.support.sources import column, contents, encoded, photo
from tests.support.wiki_proxy import Handler, reply, too_many_requests

OURS = "source.web.hosts=[127.0.0.1]"
DAY = 24 * 3600


def listed(store, web=(), **source):
    return sources.listed(store, web={"hosts": "127.0.0.1", **dict(web)}, **source)


class Site:
    """Serves /COLOUR/NUMBER, unless `faults` has the path or "*"."""

    def __init__(self, origin):
        self.origin, self.faults, self.asked, self.logins = origin, {}, [], set()

    def handle(self, handler, _):
        if handler.command == "GET":
            self.asked.append(handler.path)
            self.logins.add(handler.headers["authorization"])
        if fault := self.faults.get(urlsplit(handler.path).path) or self.faults.get("*"):
            return fault(handler)
        return handler.send(200, b"" if handler.path == "/" else picture_at(handler.path))

    def urls(self, count, colours=("red", "blue")):
        return [f"{self.origin}/{colour}/{number}" for colour in colours for number in range(count)]


def picture_at(url):
    *_, colour, number = urlsplit(url).path.split("/")
    return encoded(tiny.picture(colour, int(number)))


@pytest.fixture
def new_site(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ExitStack() as stack:

        def start(host="127.0.0.1"):
            server = stack.enter_context(ThreadingHTTPServer((host, 0), Handler))
            server.proxy, server.line = Site(f"http://{host}:{server.server_port}"), None
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
            return server.proxy

        yield start


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
def manifest(tmp_path):
    def write(urls):
        rows = "".join(f"{url},{url.partition('?')[0].split('/')[-2]}\n" for url in urls)
        (tmp_path / "urls.csv").write_text("url,label\n" + rows)
        return tmp_path / "urls.csv"

    return write


def errors(listing):
    return {key: error for key, error in column(listing, "error").items() if error}


def signed(urls, secret):
    query = f"?X-Amz-Date={secret}1&X-Amz-Signature={secret}2"
    return [url.replace("://", f"://alice:{secret}@") + query for url in urls]


def files_with(secret, folder):
    def content(file):
        return (
            str(pq.read_table(file).to_pydict()).encode() if file.suffix == ".parquet" else file.read_bytes()
        )

    return [file for file in Path(folder).rglob("*") if file.is_file() and secret.encode() in content(file)]


def test_urls_become_a_model_and_are_fetched_once_through_a_gc_and_a_new_signature(
    site, manifest, tmp_path, store
):
    urls = site.urls(80, ("red", "green", "blue"))
    site.faults["/red/80"] = reply(404)
    file = manifest(signed([*urls, f"{site.origin}/red/80"], "hunter"))
    settings = [f"model.json={tiny.write_model_json(tmp_path / 'model.json')}", "train.learning_rate=0.05"]
    settings.append(OURS)
    first = imagepipeline.run(file, settings, store=store.root.uri)
    assert (first["version"], first["work"]["downloaded"]) == (1, 240)
    assert files_with("hunter", store.root.path) == []
    assert [use["key"] for use in uses_of(store, *signed(urls[:1], "any"))[0]] == urls[:1]

    tiny.imagepipeline("gc", "--older-than", 0, "--store", store.root, check=True)
    assert json.loads(tiny.imagepipeline("verify", "--store", store.root, "--json").stdout)["problems"] == []
    again = imagepipeline.run(manifest(signed(urls, "other")), settings, store=store.root.uri)
    assert (again["work"]["downloaded"], again["work"]["decoded"], len(site.asked)) == (0, 0, 241)


def test_one_files_trouble_costs_only_that_file_and_only_for_this_run(site, manifest, store):
    faults = {
        "HTTP 404": reply(404),
        "HTTP 500": reply(500),
        "not a picture": reply(200, b"<!DOCTYPE html><p>Log in"),
        "429 for this file alone": too_many_requests(3600),
    }
    site.faults = {f"/red/{number}": fault for number, fault in enumerate(faults.values())}
    file = manifest([*site.urls(10), "http:///red/0"])

    found = errors(listed(store, manifest=file))

    assert found.pop("http:///red/0")
    assert all(part in error for part, error in zip(faults, found.values(), strict=True))
    site.faults = {}
    mended = listed(store, manifest=file)
    assert (mended.downloaded, contents(mended)) == (4, {url: picture_at(url) for url in site.urls(10)})


def test_an_outage_is_left_to_a_retry_which_keeps_what_came(site, new_site, manifest, store):
    down = new_site()
    down.faults["*"], file = reply(503), manifest(site.urls(5) + down.urls(5))
    with pytest.raises(RetriableError, match=r"not available.*source\.web\.limits\.patience_seconds"):
        listed(store, manifest=file, web={"limits": {"patience_seconds": 0.5}})
    down.faults = {}
    assert listed(store, manifest=file).downloaded == 10


def test_forbidden_files_and_hosts_that_are_gone_are_rejected_at_once(site, manifest, store, monkeypatch):
    def resolve(host, *arguments, real=socket.getaddrinfo, **options):
        if host == "gone.invalid":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    site.faults = {f"/red/{number}": reply(403) for number in range(25)}
    file = manifest([*site.urls(30), *(f"http://gone.invalid/red/{number}" for number in range(10))])
    found = errors(
        listed(store, manifest=file, web={"hosts": ["*", "127.0.0.1"], "limits": {"patience_seconds": 0.5}})
    )
    assert Counter(found.values()) == {
        "download failed: HTTP 403": 25,
        "download failed: there is no host called gone.invalid": 10,
    }


def test_max_rejected_says_how_much_of_a_list_may_be_down(site, new_site, manifest, store):
    (down := new_site()).faults["*"] = reply(503)
    file = manifest(site.urls(9) + down.urls(1))
    settings = [OURS, "source.web.limits.patience_seconds=0.5"]
    with pytest.raises(RetriableError, match=r"preprocess\.max_rejected: such hosts have 10\.0%"):
        imagepipeline.run(file, settings, store=store.root.uri, until="ingest")
    imagepipeline.run(file, [*settings, "preprocess.max_rejected=0.2"], store=store.root.uri, until="ingest")


def test_a_pause_that_a_site_asks_for_binds_the_next_run(site, manifest, store):
    site.faults["*"], file = too_many_requests(3600), manifest(site.urls(5))
    with pytest.raises(RetriableError, match="HTTP 429"):
        listed(store, manifest=file)
    site.asked.clear()
    with pytest.raises(RetriableError, match="left alone"):
        listed(store, manifest=file)
    assert not site.asked


def test_only_the_jobs_hosts_are_asked_even_after_a_redirect(site, new_site, manifest, store):
    other = new_site("127.0.0.2")
    site.faults["/red/0"] = reply(302, location=f"{other.origin}/red/0")
    file = manifest(site.urls(3) + other.urls(1))

    found = errors(listed(store, manifest=file, web={"hosts": "127.0.0.1"}))

    assert len(found) == 3 and all("not in source.web.hosts" in error for error in found.values())
    assert not other.asked
    assert errors(listed(store, manifest=file, web={"hosts": ["127.0.0.1", "127.0.0.2"]})) == {}


def test_a_trigger_cannot_make_a_worker_fetch(site, manifest, tmp_path, store):
    def ingest(source, jobs, **values):
        form = SourceForm(jobs)
        params = dict.fromkeys(form.fields() | training_params()) | {"source": str(source), **values}
        request = request_from(form, params, Mistakes())
        assert load_job(request.job, request.overrides)
        return imagepipeline.run(request.job, request.overrides, store=store.root.uri, until="ingest")

    file = manifest(site.urls(3))
    for source in (file, Path(file).parent):
        with pytest.raises(UserError, match="only if it is in the jobs folder"):
            ingest(source, tmp_path / "jobs")
    with pytest.raises(UserError, match="overrides"):
        ingest(file, tmp_path / "jobs", overrides=["source.web.hosts=['*']"])
    assert not site.asked
    (tmp_path / "job.yaml").write_text("source: {manifest: urls.csv, web: {hosts: 127.0.0.1}}")
    assert ingest(tmp_path / "job.yaml", tmp_path)["work"]["downloaded"] == 6


def test_credentials_reach_the_server_and_nothing_else(site, manifest, store, caplog):
    for logger in ("httpx", None):
        caplog.set_level(logging.DEBUG, logger)
    site.faults = {"/red/0": reply(302, location=f"{site.origin}/blue/1?token=hunter"), "/red/1": reply(403)}
    malformed = f"{site.origin}/red/9".replace("://", "://alice:hunter/2@")
    urls = site.urls(2)

    listing = listed(
        store, manifest=manifest([*signed(urls, "hunter"), *signed(urls[2:], "again"), malformed])
    )

    assert list(column(listing, "key")) == [*urls, f"{site.origin}/red/9"]
    assert "percent-encoded" in errors(listing)[f"{site.origin}/red/9"]
    assert "/red/0?X-Amz-Date=hunter1&X-Amz-Signature=hunter2" in site.asked and None not in site.logins
    assert "HTTP Request" in caplog.text
    assert "hunter" not in f"{listing.records.to_pylist()} {listing.notes} {caplog.text}"


@pytest.mark.parametrize("query", ["?id={}", "?id={}&token=hunter", "?token=hunter{}", "?w=9&token=hunter{}"])
def test_a_query_that_says_which_picture_is_meant_keeps_them_apart(site, manifest, store, query):
    def by_number(handler):
        handler.send(
            200, photo(int(handler.path.replace("&token=hunter", "&", "id" in query).strip("&")[-1]))
        )

    site.faults["/files/get"] = by_number
    for numbers in ([1, 2], [3, 1]):
        file = manifest([f"{site.origin}/files/get{query.format(number)}" for number in numbers])
        found = contents(listed(store, manifest=file))
        assert list(found.values()) == list(map(photo, numbers))
        assert "hunter" not in str(list(found))
    assert len(site.asked) == 3


def test_corrections_and_exclusions_may_have_keys_with_an_old_signature(site, manifest, store, tmp_path):
    urls = site.urls(2)
    old = signed([*urls, f"{site.origin}/red/7"], "hunter")
    (tmp_path / "round.csv").write_text(f"key,label\n{old[0]},blue\n{old[4]},\n")
    (tmp_path / "out.txt").write_text(old[1])
    lists = {"corrections": tmp_path / "round.csv", "exclude": tmp_path / "out.txt"}

    listing = listed(store, manifest=manifest(signed(urls, "new")), **lists)

    assert column(listing, "label") == dict.fromkeys([urls[0], *urls[2:]], "blue")
    assert listing.warnings and "hunter" not in f"{listing.warnings} {listing.corrected.to_pylist()}"


def test_pick_hands_out_a_copy_of_a_picture_whose_url_needs_credentials(site, manifest, store, tmp_path):
    free, closed = site.urls(1)
    file = manifest([free, *signed([closed], "hunter")])
    records = listed(store, manifest=file).records
    link, copy = places_of(records, Location.parse(tmp_path / "round.csv")).values()
    assert (link.path, Path(copy.path).read_bytes()) == (free, picture_at(closed))

    (tmp_path / "round.csv").write_text(f"key,label,path,sha1\n{closed},red,{copy.path},{copy.sha1}\n")
    corrected = listed(store, manifest=file, corrections=tmp_path / "round.csv")
    assert column(corrected, "label") == {free: "red", closed: "red"}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
@pytest.mark.parametrize("hosts", [{}, {"hosts": ["*", "127.*", "local*", "127.0.0.2"]}])
def test_our_own_machine_gets_no_connection_unless_it_is_named(manifest, store, monkeypatch, host, hosts):
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server(("127.0.0.1", 0)) as server:
        file = manifest([f"http://{host}:{server.getsockname()[1]}/red/0"])
        with pytest.raises(UserError, match=r"private network.*add .* to source\.web\.hosts"):
            sources.listed(store, manifest=file, web={**hosts, "limits": {"reply_seconds": 1}})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_named_host_cannot_redirect_to_another_of_our_own(site, new_site, manifest, store):
    other = new_site("127.0.0.2")
    site.faults["/red/0"] = reply(302, location=f"{other.origin}/red/0")
    [error] = errors(
        listed(store, manifest=manifest(site.urls(2)), web={"hosts": ["*", "127.0.0.1"]})
    ).values()
    assert "private network" in error and not other.asked


def test_a_name_is_judged_by_the_address_that_it_reached(site, manifest, store, monkeypatch):
    def resolve(host, port, *others, **options):
        """Knows the name only when it is time to connect."""
        if port is None:
            raise socket.gaierror
        return real("127.0.0.1", port, *others, **options)

    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    file = manifest([url.replace("127.0.0.1", "pictures.test") for url in site.urls(1)])
    with pytest.raises(UserError, match="private network"):
        listed(store, manifest=file, web={"hosts": "*"})
    assert not site.asked
    assert listed(store, manifest=file, web={"hosts": "Pictures.test"}).downloaded == 2

    # The user's proxy may be on their network, but is not asked for what is there.
    file = manifest(["http://pictures.test/red/5", "http://localhost/red/6"])
    [refused] = errors(listed(store, manifest=file, web={"hosts": "*", "proxy": site.origin}))
    assert (refused, site.asked[2:]) == ("http://localhost/red/6", ["http://pictures.test/red/5"])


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
