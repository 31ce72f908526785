"""One Airflow and one wiki for the suite. A DAG run takes a minute, so the tests share a few."""

import os
import subprocess
import sys
from configparser import ConfigParser

import pytest

from imagepipeline_airflow.home import private_environment
from imagepipeline_data.storage import Store
from tests.support.airflow_server import running_airflow
from tests.support.airflow_site import wiki_of_colours, write_site
from tests.support.pages_server import chromium

DEFERRING = """
from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
from airflow.sdk import DAG

with DAG("deferring", is_paused_upon_creation=False):
    DateTimeSensorAsync(task_id="wait", target_time="2020-01-01", end_from_trigger=True)
"""


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with wiki_of_colours(tmp_path_factory.mktemp("wiki")) as wiki:
        yield write_site(tmp_path_factory.mktemp("site"), wiki)


@pytest.fixture(scope="session")
def site_store(site):
    return Store.at(site / "store")


def parse_seldom(home):
    """No DAG file changes here, and parsing each of them twice a minute would take a fifth of the suite."""
    command = [sys.executable, "-m", "airflow", "config", "get-value", "core", "executor"]
    subprocess.run(command, env=private_environment(home), check=True, capture_output=True)
    settings = ConfigParser(interpolation=None)
    settings.read(home / "airflow.cfg")
    settings["dag_processor"]["min_file_process_interval"] = "300"
    with (home / "airflow.cfg").open("w") as file:
        settings.write(file)


@pytest.fixture(scope="session")
def airflow(site, site_store):
    options = ["--jobs", site / "jobs", "--dags", site / "dags", "--store", site_store.root.uri]
    environment = os.environ | {"IMAGEPIPELINE_SITE": str(site / "site.yaml")}
    parse_seldom(site / "airflow")
    (site / "dags/deferring.py").write_text(DEFERRING)
    with running_airflow(site, *options, env=environment) as airflow:
        yield airflow


@pytest.fixture(scope="session")
def page(airflow):
    """Chromium, logged in as `imagepipeline up` said to."""
    with chromium() as browser:
        yield airflow.log_in(browser)
