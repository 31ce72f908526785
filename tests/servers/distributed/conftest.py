import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.tiny import command
from tests.support.training import Trained, Workshop

DEADLINE_SECONDS = 400


@pytest.fixture(scope="package")
def workshop(tmp_path_factory):
    """Three training shards, which two workers cannot share evenly, and one for validation."""
    return Workshop(tmp_path_factory.mktemp("distributed"), preprocess={"shard_size": 30})


_CONNECT = """
import socket, sys
from concurrent.futures import ThreadPoolExecutor

def outcome(port):
    try:
        socket.create_connection((sys.argv[1], int(port)), timeout=3).close()
    except ConnectionRefusedError:
        return "refused"
    except TimeoutError:
        return "no answer"
    return "connected"

print(*ThreadPoolExecutor(20).map(outcome, sys.argv[2:]), sep="\\n")
"""


class Neighbour:
    """Another machine: a network namespace whose only link goes to the suite's."""

    OUR_ADDRESS, ITS_ADDRESS = "192.0.2.1", "192.0.2.2"

    def __init__(self, pid):
        self.enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]

    def tries(self, ports):
        """Connects to these ports of ours, and returns the outcomes."""
        script = [sys.executable, "-S", "-c", _CONNECT, self.OUR_ADDRESS, *map(str, ports)]
        return set(subprocess.check_output([*self.enter, *script], text=True).splitlines())


@pytest.fixture
def neighbour():
    if [name for name, state in psutil.net_if_stats().items() if state.isup] != ["lo"]:
        pytest.skip("needs tests/servers/on-loopback")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; cat"], **pipes) as holder:
        holder.stdout.readline()
        other = Neighbour(holder.pid)
        pair = f"link add ours type veth peer name its netns {holder.pid}\n"
        for enter, commands in (
            ([], f"{pair}address add {other.OUR_ADDRESS}/24 dev ours\nlink set ours up\n"),
            (other.enter, f"address add {other.ITS_ADDRESS}/24 dev its\nlink set its up\n"),
        ):
            subprocess.run([*enter, "ip", "-batch", "-"], input=commands, text=True, check=True)
        yield other
        subprocess.run(["ip", "link", "delete", "ours"], check=True)


class Launch:
    """`imagepipeline stage train` in a process of its own, held at the `gate` metric's nth call."""

    def __init__(self, run, folder, gate_call):
        self.run, self._gate, self._log = run, folder / "gate", folder / "log"
        environment = os.environ | {"GATE": str(self._gate), "GATE_CALL": str(gate_call)}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command("stage", "train", run.folder.uri), env=environment, stdout=log, stderr=log
            )
        self.members = {}

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, condition):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.1)

    def reach_gate(self):
        self.wait_for(self._gate.exists)
        for child in psutil.Process(self.process.pid).children():
            task = json.loads(child.environ()["TF_CONFIG"])["task"]
            self.members[f"{task['type']}-{task['index']}"] = child

    def ports(self):
        """The ports on which the launcher and everything that it started listen."""
        launcher = psutil.Process(self.process.pid)
        return [
            each.laddr.port
            for process in (launcher, *launcher.children(recursive=True))
            for each in process.net_connections("tcp")
            if each.status == psutil.CONN_LISTEN
        ]

    def open_gate(self):
        self._gate.unlink()

    def end(self):
        """The exit status, once no process is left."""
        status = self.process.wait(DEADLINE_SECONDS)
        assert not [name for name, member in self.members.items() if member.is_running()]
        return status

    def result(self):
        assert self.end() == 0, self.log
        return Trained.of(self.run)


@pytest.fixture
def start(tmp_path_factory):
    launches = []

    def start(run, gate_call):
        launches.append(Launch(run, tmp_path_factory.mktemp("launch"), gate_call))
        launches[-1].reach_gate()
        return launches[-1]

    yield start
    for launch in launches:
        launch.process.kill()
        launch.process.wait()
        for member in launch.members.values():
            with suppress(psutil.NoSuchProcess):
                member.kill()
