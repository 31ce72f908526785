"""Manifests that list URLs, on web servers of the test's own."""

import json
import logging
import socket
from collections import Counter
from pathlib import Path

import pytest

import imagepipeline
from imagepipeline.maintenance.provenance import uses_of
from imagepipeline.picking.sheets import places_of
from imagepipeline.spec import load_job
from imagepipeline_airflow.forms import SourceForm, request_from
from imagepipeline_airflow.mistakes import Mistakes
from imagepipeline_airflow.params import training_params
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage import Location
from tests.support import sources, tiny
from tests.support.sites import OURS, errors, files_with, listed, picture_at, signed
from tests.support.sources import column, contents, photo
from tests.support.wiki_proxy import reply, too_many_requests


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
