import io
import os
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import httpx
import pytest

from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage import Location, hdfs
from imagepipeline_data.storage.hdfs_calls import TIMEOUT_VARIABLE
from imagepipeline_data.storage.hdfs_site import Site, find_conf_dir
from tests.support import hadoop
from tests.support.storage_contract import StorageContract

READ = """
import sys
from imagepipeline_data.storage import Location
for _ in sys.stdin:
    try:
        print(Location.parse(sys.argv[1]).read_bytes(), flush=True)
    except Exception as error:
        print(type(error).__name__, error, flush=True)
"""


def reader(file, environment):
    """A process that reads the file once for each line that it is sent."""
    command = [sys.executable, "-c", READ, file.uri]
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def ask(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def own_client(origin=hadoop.NAME_SERVICE):
    return hdfs.HdfsFileSystem(origin, Site.read(find_conf_dir()))


@pytest.fixture
def file(store):
    (store / "file").write_bytes(b"content")
    return store / "file"


class TestHdfs(StorageContract):
    pass


@pytest.mark.parametrize("authority", ["", f"localhost:{hadoop.NAMENODE_PORTS[hadoop.ACTIVE_NAMENODE]}"])
def test_a_namenode_may_be_left_out_or_given_by_host_name(file, authority):
    assert Location.parse(f"hdfs://{authority}{file.path}").read_bytes() == b"content"


def test_a_client_follows_a_failover_in_both_directions(file, tmp_path):
    administrator = hadoop.ticket("hadoop", tmp_path / "ticket")
    for old, new in [("namenode-2", "namenode-1"), ("namenode-1", "namenode-2")]:
        for order in (["-transitionToStandby", old], ["-transitionToActive", new]):
            subprocess.run(["hdfs", "haadmin", *order], env=administrator, check=True)
        (file.parent / new).write_bytes(b"after")
        assert (file.read_bytes(), (file.parent / new).read_bytes()) == (b"content", b"after")


def test_a_file_larger_than_one_call_reads_whole_and_in_parts(store):
    data = os.urandom(20 << 20)
    (store / "large").write_bytes(data)
    with (store / "large").open() as stream:
        assert stream.read(9 << 20) == data[: 9 << 20]
        assert stream.seek(-3, io.SEEK_END) == len(data) - 3
        assert stream.read(10) == data[-3:]
    assert (store / "large").read_bytes() == data


def test_a_folder_larger_than_one_call_is_listed_whole(store, monkeypatch):
    monkeypatch.setattr(hdfs, "_LISTED_AT_ONCE", 2)
    for name in "abcde":
        (store / name).write_bytes(b"")
    assert [entry.name for entry in store.root.entries()] == list("abcde")


def test_a_colon_is_refused_by_name(store):
    with pytest.raises(UserError, match="no colon"):
        (store / "manual__2026-01-01T00:00").write_bytes(b"")


def test_a_private_file_is_kept_from_a_colleague(file, tmp_path):
    (file.parent / "secret").write_bytes(b"key", private=True)
    colleague = hadoop.ticket("colleague", tmp_path / "ticket")
    with reader(file, colleague) as public, reader(file.parent / "secret", colleague) as private:
        assert ask(public) == "b'content'"
        assert ask(private).startswith("UserError HDFS denies access")


def test_the_web_port_shows_nothing_without_a_ticket(file):
    url = f"http://localhost:{hadoop.NAMENODE_PORTS[hadoop.ACTIVE_NAMENODE] + 1}/webhdfs/v1{file.path}"
    assert httpx.get(url, params={"op": "GETFILESTATUS"}, trust_env=False, timeout=120).status_code == 401


def test_an_expired_ticket_is_retriable_and_kinit_mends_it(file, tmp_path):
    environment = hadoop.ticket("developer", tmp_path / "ticket", "-l", "2s")
    hadoop.wait_until(lambda: subprocess.call(["klist", "-s"], env=environment))
    with reader(file, environment) as process:
        answer = ask(process)
        assert answer.startswith("RetriableError")
        assert "run kinit" in answer
        hadoop.ticket("developer", tmp_path / "ticket")
        assert ask(process) == "b'content'"


def test_a_frozen_namenode_costs_one_deadline_and_the_same_client_recovers(file, monkeypatch):
    client = own_client()
    assert client.stat(file.path)
    monkeypatch.setenv(TIMEOUT_VARIABLE, "3")
    with hadoop.frozen(hadoop.ACTIVE_NAMENODE):
        with pytest.raises(RetriableError, match="did not answer within 3 s"):
            client.stat(file.path)
        monkeypatch.setenv(TIMEOUT_VARIABLE, "3600")  # The test would time out if the next call waited.
        with pytest.raises(RetriableError, match="did not answer"):
            client.remove(file.path)
    time.sleep(1)  # A third of the deadline, for which calls fail at once.
    assert client.stat(file.path).size == len(b"content")


def test_ctrl_c_gets_through_while_the_namenode_is_frozen(file):
    with reader(file, {**os.environ, TIMEOUT_VARIABLE: "3600"}) as process:
        assert ask(process) == "b'content'"
        with hadoop.frozen(hadoop.ACTIVE_NAMENODE):
            print(file=process.stdin, flush=True)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            process.send_signal(2)
            assert process.wait(60) == -2


def test_a_dead_namenode_is_retriable(monkeypatch):
    monkeypatch.setitem(hdfs._FAILOVER, "dfs.client.failover.sleep.max.millis", "10")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(RetriableError, match=r"HDFS failed .*refused"):
            own_client(f"hdfs://127.0.0.1:{closed.getsockname()[1]}").stat("/")


def test_a_rename_whose_answer_was_lost_counts_as_won(file):
    client = own_client()
    real = client._client

    def rename_then_break(*arguments):
        real.rename(*arguments)
        raise ConnectionResetError

    client._client = SimpleNamespace(
        rename=rename_then_break, get_acl_status=real.get_acl_status, get_file_info=real.get_file_info
    )
    assert client.rename_new(file.path, f"{file.path}-moved")
    assert (file.parent / "file-moved").read_bytes() == b"content"


def test_a_forked_child_is_told_instead_of_hanging(file):
    script = (
        "import os, sys\nfrom imagepipeline_data.storage import Location\n"
        "file = Location.parse(sys.argv[1]); file.stat()\n"
        "if os.fork(): os.wait(); sys.exit()\n"
        "try: file.stat()\nexcept RuntimeError as error: print(error, flush=True); os._exit(0)"
    )
    assert "after a fork" in subprocess.check_output(
        [sys.executable, "-c", script, file.uri], text=True, timeout=120
    )
