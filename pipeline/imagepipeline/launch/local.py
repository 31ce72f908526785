"""Runs a task on this machine: in this process if it needs only one, and otherwise in children."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

from imagepipeline.launch.failures import earliest_failure
from imagepipeline.launch.task import ENVIRONMENT_VARIABLE, Task
from imagepipeline.launch.topology import Topology
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.storage.leases import hold


def launch(task: Task) -> None:
    if sum(task.instances.values()) == 1:
        task.perform(Topology())
        return
    with hold(task.run.store, f"tasks/{task.key}", seconds=10):
        if not task.output.exists():
            task.folder.remove()
            _run_children(task)


def _run_children(task: Task) -> None:
    with ExitStack() as stack:
        addresses = {
            role: [_free_address(stack) for _ in range(count)] for role, count in task.instances.items()
        }
    members = [
        Topology(role, index, addresses) for role, count in task.instances.items() for index in range(count)
    ]
    children = {member.name: _start(task, member) for member in members}
    try:
        while any(child.poll() is None for child in children.values()):
            for name, child in children.items():
                if child.poll():
                    raise earliest_failure(task) or RetriableError(
                        f"{name} ended with status {child.returncode}."
                    )
            time.sleep(0.1)
    finally:
        for child in children.values():
            child.kill()
            child.wait()


def _free_address(stack: ExitStack) -> str:
    return f"127.0.0.1:{stack.enter_context(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"


def _start(task: Task, member: Topology) -> subprocess.Popen[bytes]:
    environment = {
        **os.environ,
        **task.run.job.cluster.role(member.role).env,
        ENVIRONMENT_VARIABLE: task.to_json(),
        "TF_CONFIG": json.dumps(member.tf_config()),
    }
    return subprocess.Popen([sys.executable, "-m", "imagepipeline.launch.worker"], env=environment, stdout=2)
