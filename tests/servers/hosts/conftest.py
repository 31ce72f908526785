import itertools
import os
import secrets
import shutil
import socket

import pytest

from imagepipeline.launch.yarn.driver import start_driver
from imagepipeline.spec.cluster import HadoopSettings
from imagepipeline_data.storage import Store
from tests.support import hadoop2
from tests.support.hosts import make_network


@pytest.fixture(scope="session")
def hosts(tmp_path_factory):
    if [name for _, name in socket.if_nameindex()] != ["lo"] or os.getppid() != 1:
        pytest.skip("changes its network and mounts, so it needs `make test-hosts`")
    made = make_network(folder := tmp_path_factory.mktemp("hosts"))
    yield made
    for host in made:  # Packed environments take gigabytes.
        for part in ("dfs", "nm-local-dir"):
            shutil.rmtree(folder / host / "hadoop" / part, ignore_errors=True)


@pytest.fixture(scope="session")
def cluster(hosts, tmp_path_factory):
    started = hadoop2.Cluster(hosts, tmp_path_factory.mktemp("hadoop")).start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in started.variables.items():
            patch.setenv(name, value)
        yield started


@pytest.fixture(scope="session")
def driver(cluster):
    with start_driver(HadoopSettings()) as started:
        yield started


@pytest.fixture
def hdfs_store(cluster):
    return Store.at(f"{hadoop2.HDFS}/user/developer/{secrets.token_hex(4)}")


@pytest.fixture
def start(hosts, tmp_path):
    """Starts a command on a host. It does not outlive the test."""
    started, numbers = [], itertools.count()

    def start(host, *command, **variables):
        started.append(hosts[host].start(tmp_path / f"{host}-{next(numbers)}.log", *command, **variables))
        return started[-1]

    yield start
    for each in started:
        each.process.terminate()
        each.process.wait()


@pytest.fixture
def submit(cluster, start):
    return lambda *command, user="developer", **variables: start(
        "edge", *command, **cluster.as_user(user) | variables
    )
