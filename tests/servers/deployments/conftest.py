"""Airflows as people run them. Each module starts one of its own, on a site of its own."""

import subprocess

import pytest

from imagepipeline_data.storage import Store
from tests.support.airflow_server import free_port
from tests.support.airflow_site import wiki_of_colours, write_site
from tests.support.deployments import CACHE, service
from tests.support.pages_server import chromium


@pytest.fixture(scope="session")
def wiki(tmp_path_factory):
    with wiki_of_colours(tmp_path_factory.mktemp("wiki")) as wiki:
        yield wiki


@pytest.fixture(scope="module")
def site(tmp_path_factory, wiki):
    return write_site(tmp_path_factory.mktemp("site"), wiki)


@pytest.fixture(scope="module")
def site_store(site):
    return Store.at(site / "store")


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    """The address of an empty database. PostgreSQL will not run as root, so it is shown another user."""
    folder, port = tmp_path_factory.mktemp("postgres"), free_port()
    unprivileged, programs = ["unshare", "--map-user=1000", "--map-group=1000"], CACHE / "postgres/bin"
    options = ["--username", "airflow", "--auth", "trust", "--encoding", "UTF8", "--no-sync"]
    subprocess.run([*unprivileged, programs / "initdb", *options, folder / "data"], check=True)
    options = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
    log = folder / "postgres.log"
    with service([*unprivileged, programs / "postgres", "-D", folder / "data", *options], log) as wait_for:
        wait_for(lambda: "ready to accept connections" in log.read_text())
        yield f"postgresql+psycopg2://airflow@127.0.0.1:{port}/postgres"
