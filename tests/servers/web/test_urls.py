"""Manifests that list URLs, on web servers of the test's own."""

import json
import threading
from contextlib import ExitStack
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

import imagepipeline
from imagepipeline.spec import load_job
from imagepipeline_airflow.forms import SourceForm
from imagepipeline_airflow.params import training_params
from imagepipeline_data.errors import RetriableError, UserError
from tests.support import tiny
from tests.support.sources import column, contents, encoded, listed
from tests.support.wiki_proxy import Handler, reply, too_many_requests


class Site:
    """Serves /COLOUR/NUMBER, unless `faults` has the path or "*"."""

    def __init__(self, origin):
        self.origin, self.faults, self.asked = origin, {}, []

    def handle(self, handler, _):
        if handler.command == "GET":
            self.asked.append(handler.path)
        if fault := self.faults.get(handler.path) or self.faults.get("*"):
            return fault(handler)
        return handler.send(200, b"" if handler.path == "/" else picture_at(handler.path))

    def urls(self, count, colours=("red", "blue")):
        return [f"{self.origin}/{colour}/{number}" for colour in colours for number in range(count)]


def picture_at(url):
    *_, colour, number = url.split("/")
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
        rows = "".join(f"{url},{url.split('/')[-2]}\n" for url in urls)
        (tmp_path / "urls.csv").write_text("url,label\n" + rows)
        return tmp_path / "urls.csv"

    return write


def errors(listing):
    return {key: error for key, error in column(listing, "error").items() if error}


def test_urls_become_a_model_and_are_fetched_once_through_a_gc(site, manifest, tmp_path, store):
    file = manifest(site.urls(80, ("red", "green", "blue")))
    settings = [f"model.json={tiny.write_model_json(tmp_path / 'model.json')}", "train.learning_rate=0.05"]
    first = imagepipeline.run(file, settings, store=store.root.uri)
    assert (first["version"], first["work"]["downloaded"]) == (1, 240)

    tiny.imagepipeline("gc", "--older-than", 0, "--store", store.root, check=True)
    assert json.loads(tiny.imagepipeline("verify", "--store", store.root, "--json").stdout)["problems"] == []
    assert imagepipeline.run(file, settings, store=store.root.uri)["work"]["downloaded"] == 0
    assert len(site.asked) == 240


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
    assert errors(listed(store, manifest=file)) == {}


def test_a_trigger_cannot_make_a_worker_fetch(site, manifest, tmp_path, store):
    def ingest(source, jobs, **values):
        form = SourceForm(jobs)
        params = dict.fromkeys(form.fields() | training_params()) | {"source": str(source), **values}
        request = form.read(params)
        assert load_job(request.job, request.overrides)
        return imagepipeline.run(request.job, request.overrides, store=store.root.uri, until="ingest")

    file = manifest(site.urls(3))
    for source in (file, Path(file).parent):
        with pytest.raises(UserError, match="only if it is in the jobs folder"):
            ingest(source, tmp_path / "jobs")
    with pytest.raises(UserError, match="overrides"):
        ingest(file, tmp_path / "jobs", overrides=["source.web.hosts=['*']"])
    assert not site.asked
    assert ingest(file, tmp_path)["work"]["downloaded"] == 6
