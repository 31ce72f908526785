"""Starts a task's processes with Open MPI's `mpirun`. They talk through TensorFlow, not through MPI."""

import re

from imagepipeline.launch.discovery import hosts_of
from imagepipeline.launch.ranks import launch_ranks
from imagepipeline.launch.supervision import TETHER_VARIABLE
from imagepipeline.launch.task import ENVIRONMENT_VARIABLE, Task

_BLAME = re.compile(r"process rank (?P<rank>\d+) with PID \d+ on node \S+ (?P<how>exited on signal.*?)\.?$")


def launch(task: Task) -> None:
    # Open MPI 4.1 would otherwise pin each rank to a single core.
    command = ["mpirun", "-n", str(len(task.members)), "--bind-to", "none"]
    command += ["-x", ENVIRONMENT_VARIABLE, "-x", TETHER_VARIABLE]
    if hosts := hosts_of(task):
        command += ["--host", ",".join(host.name for host in hosts), "--map-by", "seq"]
    launch_ranks(task, command, _BLAME)
