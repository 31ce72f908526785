"""What the cluster, started with its defaults, gives a user of the machine who has no ticket."""

import os
import stat
import subprocess

import httpx
import pytest
from configuration import address

from tests.support import hadoop

AS_ADMINISTRATOR = "user.name=hadoop"


@pytest.mark.parametrize(
    ("method", "daemon", "path"),
    [
        ("POST", "resourcemanager", "ws/v1/cluster/apps/new-application"),
        ("POST", "resourcemanager", "ws/v1/cluster/apps"),
        ("GET", "resourcemanager", "conf"),
        ("GET", "nodemanager-cpu", "ws/v1/node/containers"),
        ("GET", "nodemanager-gpu", "ws/v1/node/containers"),
        ("GET", "namenode-1", "jmx"),
        ("GET", "namenode-2", "jmx"),
        ("GET", "datanode", "jmx"),
    ],
)
def test_web_pages_and_rest_submission_ask_for_a_ticket(method, daemon, path):
    url = f"http://{address(daemon, 1)}/{path}?{AS_ADMINISTRATOR}"
    assert httpx.request(method, url, trust_env=False, timeout=120).status_code == 401


def test_the_datanodes_own_webhdfs_gives_no_file_without_a_token(store):
    (file := store / "file").write_bytes(b"private")
    query = f"op=OPEN&offset=0&namenoderpcaddress=development&{AS_ADMINISTRATOR}"
    url = f"http://{address('datanode', 1)}/webhdfs/v1{file.path}?{query}"
    reply = httpx.get(url, trust_env=False, timeout=120)
    assert reply.is_error and b"private" not in reply.content


def test_yarn_refuses_a_client_without_a_ticket(tmp_path):
    environment = os.environ | {"KRB5CCNAME": str(tmp_path / "none"), "HADOOP_USER_NAME": "hadoop"}
    command = ["yarn", "application", "-Dyarn.resourcemanager.connect.max-wait.ms=0", "-list"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode != 0 and "Client cannot authenticate" in done.stderr


def test_other_users_cannot_read_the_clusters_folder():
    assert stat.S_IMODE(hadoop.state().stat().st_mode) == 0o700
