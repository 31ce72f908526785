"""One API server, and a store whose model "birds" was promoted twice, rolled back and then rejected."""

import os

import pytest

from imagepipeline.artifacts.registry import Registry
from imagepipeline.stages import run_stage
from imagepipeline_data.storage import Store
from tests.support import tiny
from tests.support.pages_server import api_server, chromium
from tests.support.promoters import day, evaluated


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="session")
def site_store(site, place_for_a_store):
    return Store.at(os.environ.get("PAGES_STORE", place_for_a_store(site / "store")))


@pytest.fixture(scope="session")
def _starting(site, site_store):
    with api_server(site / "airflow", site_store) as server:
        yield server


@pytest.fixture(scope="session")
def birds(_starting, site, site_store):
    job = tiny.write_job(site / "a folder & 100% ü", name="birds")
    registry = Registry(site_store, "birds")

    def run(as_of):
        # Accuracy is soon at its best, so the kept epoch is not the last.
        candidate = evaluated(job, site_store, "train.monitor=accuracy", as_of=as_of)
        return run_stage(candidate, "promote").summary["verdict"]["outcome"]

    for number in range(100, 112):  # Wrong labels, which give the reports suspects and mistakes.
        tiny.picture("red", number).save(job.parent / f"photos/blue/{number}.jpg")
    assert (run(day(10)), run(day(12))) == ("promoted", "unchanged")
    tiny.write_photos(job.parent / "photos", numbers=range(200, 230))
    assert run(day(14)) == "promoted"
    registry.roll_back(reason="It takes gulls for <b>terns</b>.")
    assert run(day(16)) == "rejected"
    return registry


@pytest.fixture(scope="session")
def first_report(birds):
    """The path of version 1's report on the server, and its folder in the store."""
    verdict = birds.history().promotions[1]
    path = f"/imagepipeline/models/birds/reports/{verdict.run.rpartition('/')[2]}"
    return path, (birds.store / verdict.report).parent


@pytest.fixture(scope="session")
def server(_starting, birds):
    return _starting.wait()


@pytest.fixture(scope="session")
def viewer(server):
    return server.client("viewer")


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def page(server, browser):
    return server.log_in(browser)


@pytest.fixture(scope="session")
def phone(server, browser):
    return server.log_in(browser, viewport={"width": 390, "height": 844})
