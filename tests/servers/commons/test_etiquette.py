"""Wikimedia's limits, as the proxy saw them kept, through faults, rivals and kills."""

import json
import ssl
import subprocess
import sys
import time
from email.utils import formatdate
from itertools import pairwise

import pytest

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.sources.commons.downloads import download_cache
from tests.support.wiki import errors, sizes
from tests.support.wiki_proxy import answer, drip, hang, hang_up, lag, reply, running_proxy, too_many_requests

TWO = ["Reds", "Blues"]
ANOTHER_RUN = """
import json, sys
from imagepipeline_data.sources.commons import downloads, settings, source
from imagepipeline_data.sources.listing import Request
from imagepipeline_data.sources.web import traffic
from imagepipeline_data.storage import Store

store, name, commons, traffic.LEASE_SECONDS = json.loads(sys.argv[1])
downloads.FLUSH_SECONDS = 0.0
print("ready", flush=True)
sys.stdin.readline()
print(source.list_commons(settings.CommonsSettings(**commons), Request(Store.at(store), name, 64)).downloaded)
"""


@pytest.fixture
def start(store):
    """Starts runs in processes of their own, and lets them all go at the same moment."""
    runs = []

    def start(*sources, lease_seconds=30):
        for number, source in enumerate(sources):
            arguments = json.dumps([store.root.uri, f"job{number}", source, lease_seconds])
            command = [sys.executable, "-c", ANOTHER_RUN, arguments]
            runs.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0))
        assert [run.stdout.readline() for run in runs] == [b"ready\n"] * len(runs)
        for run in runs:
            run.stdin.write(b"go\n")
        return runs

    yield start
    for run in runs:
        run.kill()
        run.wait()


def test_every_request_says_who_asks_and_the_apis_allow_for_lag(listing, proxy):
    listing(classes=TWO, contact="User:Zoe; zoë@example.org", headers={"X-Team": "research"})

    assert all("([[User:Zoe]]; zo%C3%AB@example.org)" in seen.headers["User-Agent"] for seen in proxy.seen)
    assert {
        (seen.line, seen.headers.get("X-Team"), seen.parameters.get("maxlag")) for seen in proxy.seen
    } == {
        ("api", "research", "5"),
        ("media", None, None),
    }


def test_the_limits_hold_over_jobs_that_run_at_once(proxy, start):
    limits = {"requests_per_minute": 200, "megabits_per_second": 0.25}
    jobs = [["Reds", "Blues"], ["Blues", "Crowd"], ["Crowd", "Reds"]]

    runs = start(*(proxy.settings(classes=classes, cap=40, limits=limits) for classes in jobs))

    assert sum(int(run.communicate()[0]) for run in runs) == len(proxy.downloads()) == 12 + 12 + 40
    assert (proxy.most_api_requests, proxy.most_connections) == (1, 2)
    # A request can be slow to arrive, so any stretch may seem to hold one more for each connection.
    asked = [seen.time for seen in proxy.requests("api")]
    assert min(later - first for first, later in zip(asked, asked[4:], strict=False)) >= 3 * 60 / 200
    fetched = proxy.downloads()
    for stretch in (fetched[at : at + 32] for at in range(len(fetched) - 31)):
        bits = 8 * sum(sorted(seen.size for seen in stretch)[:-4])
        assert bits / (stretch[-1].time - stretch[0].time) <= 0.25e6


def test_a_killed_run_is_resumed_with_only_what_is_missing(listing, proxy, store, start):
    proxy.on("media", "GET", hang, after=10)
    (run,) = start(proxy.settings(classes=TWO), lease_seconds=8)
    while len(proxy.downloads()) < 12:
        assert run.poll() is None
        time.sleep(0.05)
    run.kill()
    run.wait()
    assert len(download_cache(store).index()) == 10
    proxy.rules.clear()
    proxy.seen.clear()

    found = listing(classes=TWO)

    assert found.downloaded == len(proxy.downloads()) == 14
    assert sizes(found) == {"Reds": 12, "Blues": 12}


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("api", lag(1)),
        ("api", too_many_requests(1)),
        ("media", too_many_requests(1)),
        ("media", lambda handler: too_many_requests(formatdate(time.time() + 2.5, usegmt=True))(handler)),
    ],
    ids=["lag", "api-429", "media-429", "429-with-a-date"],
)
def test_retry_after_is_obeyed_and_costs_no_picture(listing, proxy, line, fault):
    proxy.on(line, "", fault, after=2, times=2)

    found = listing(classes=TWO, limits={"attempts": 1, "connections": 1})

    first, second, third = (seen.time for seen in proxy.requests(line)[2:5])
    assert min(second - first, third - second) >= 1
    assert sizes(found) == {"Reds": 12, "Blues": 12}


def test_a_slow_reply_is_followed_by_a_rest_and_a_quick_one_is_not(listing, proxy):
    def slowly(handler):
        time.sleep(1.2)
        reply(503)(handler)

    proxy.on("api", "", slowly, after=1, times=1)

    listing(classes=TWO, limits={"rest_seconds": 5})

    asked = [seen.time for seen in proxy.requests("api")]
    gaps = [later - first for first, later in pairwise(asked)]
    assert gaps[1] >= 1.2 + 5 > 5 > min(gaps[2:])


def test_a_long_pause_fails_the_run_and_binds_the_next_one_too(listing, proxy):
    proxy.on("media", "", too_many_requests(3600), after=5)
    with pytest.raises(RetriableError, match="HTTP 429"):
        listing(classes=TWO, side=32)
    proxy.seen.clear()

    with pytest.raises(RetriableError, match=r"left alone for another 3[0-9]{3} s"):
        listing(name="another", classes=["Crowd", "Gulls"], cap=3)
    assert not proxy.requests("media")


@pytest.mark.parametrize(
    "fault", [reply(503, b"<html>Down</html>", "text/html"), hang_up], ids=["503", "hang-up"]
)
def test_a_short_outage_is_sat_out(listing, proxy, fault):
    proxy.on("api", "", fault, after=1, times=2)
    proxy.on("media", "", fault, after=5, times=6)

    found = listing(classes=TWO, limits={"attempts": 2})

    assert (sizes(found), errors(found)) == ({"Reds": 12, "Blues": 12}, {})


def test_a_long_outage_is_left_to_a_retry_which_keeps_what_came(listing, proxy):
    proxy.on("media", "", reply(502), after=10)
    with pytest.raises(RetriableError, match=r"Commons is not available \(HTTP 502\)"):
        listing(classes=TWO, limits={"patience_seconds": 1, "connections": 1})

    proxy.rules.clear()
    assert listing(classes=TWO).downloaded == 14


def test_a_wiki_that_takes_no_connections_is_left_to_a_retry(listing, wiki):
    with running_proxy(wiki) as stopped:
        pass
    with pytest.raises(RetriableError, match="no connection to"):
        listing(classes=TWO, api=stopped.api, limits={"patience_seconds": 0.5})


def test_a_dripping_api_reply_is_asked_for_again(listing, proxy):
    proxy.on("api", "categorymembers", drip, times=1)
    assert sizes(listing(classes=TWO, limits={"reply_seconds": 2})) == {"Reds": 12, "Blues": 12}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (reply(200, b"<html>Main Page</html>", "text/html"), "Give the address of the wiki's api.php"),
        (reply(403), "Check `contact`"),
        (reply(301, location="/w/api.php?action=query"), "It has moved to /w/api.php"),
        (answer({"error": {"code": "readapidenied", "info": "Log in first."}}), "Log in first"),
    ],
)
def test_an_address_that_will_never_answer_is_the_users_to_mend(listing, proxy, fault, message):
    proxy.on("api", "", fault)
    with pytest.raises(UserError, match=message):
        listing(classes=TWO)
    assert len(proxy.seen) == 1


def test_requests_go_through_the_web_proxy(listing, wiki, proxy):
    proxy.on("api", "", reply(403))
    with pytest.raises(UserError, match="HTTP 403"):
        listing(classes=TWO, api=wiki.api, proxy=proxy.origin)
    assert f"http://{proxy.seen[0].headers['Host']}" == wiki.origin


def test_a_private_authority_is_trusted_through_ca_bundle(listing, wiki, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=wiki -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    with running_proxy(wiki, tls) as secure:
        with pytest.raises(UserError, match="is not trusted"):
            listing(classes=TWO, api=secure.api)
        with pytest.raises(UserError, match="ca_bundle: cannot use"):
            listing(classes=TWO, api=secure.api, ca_bundle=str(key))
        assert listing(classes=TWO, api=secure.api, ca_bundle=str(certificate)).downloaded == 24
