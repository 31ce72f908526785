import os
import secrets

import pytest

from imagepipeline.launch.yarn.driver import start_driver
from imagepipeline.spec.cluster import HadoopSettings
from imagepipeline_data.storage import Store
from tests.support import hadoop


@pytest.fixture(scope="session", autouse=True)
def _development_cluster():
    """These tests freeze daemons and kill containers, so no other cluster will do."""
    if "HADOOP_CONF_DIR" not in os.environ or not (hadoop.state() / "kdc.pid").exists():
        pytest.skip("needs `make test-cluster`, or `make cluster-up` and its env.sh")


@pytest.fixture
def store():
    return Store.at(f"{hadoop.NAME_SERVICE}{hadoop.HOME}/tests/{secrets.token_hex(4)}")


@pytest.fixture(scope="session")
def driver():
    with start_driver(HadoopSettings()) as started:
        yield started


@pytest.fixture
def start(tmp_path, driver):
    """Starts submitters. Neither they nor their applications outlive the test."""
    started = []

    def start(command, **options):
        started.append(hadoop.Submitter(command, tmp_path / f"submitter-{len(started)}.log", **options))
        return started[-1]

    yield start
    for submitter in started:
        submitter.process.kill()
        submitter.process.wait()
    ours = {app_id for submitter in started for app_id in hadoop.application_ids(submitter.log)}
    for report in driver.get_applications():
        if report.id in ours:
            driver.kill_application(report.id)
