import json
import os
import subprocess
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
