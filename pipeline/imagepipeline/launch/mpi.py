"""Starts a task's processes with Open MPI's `mpirun`. They talk through TensorFlow, not through MPI."""

import re

from imagepipeline.launch.discovery import HOST_VARIABLE, hosts_of
from imagepipeline.launch.ranks import launch_ranks
from imagepipeline.launch.supervision import TETHER_VARIABLE, inherited_variables
from imagepipeline.launch.task import ENVIRONMENT_VARIABLE, LaunchSpec

_BLAME = re.compile(r"process rank (?P<rank>\d+) with PID \d+ on node \S+ (?P<how>exited on signal.*?)\.?$")
_FORWARDED = (
    "AWS_",
    "HADOOP_",
    "IMAGEPIPELINE_",
    "JAVA_HOME",
    "KRB5",
    "LD_LIBRARY_PATH",
    "NCCL_",
    "PYTHONPATH",
    "TF_",
)
"""A rank on another host gets only the variables that are named. These find the store, code and libraries."""


def launch(task: LaunchSpec) -> None:
    # Open MPI 4.1 would otherwise pin each rank to a single core.
    command = ["mpirun", "-n", str(len(task.members)), "--bind-to", "none"]
    inherited = {name for name in inherited_variables() if name.startswith(_FORWARDED)} - {HOST_VARIABLE}
    for name in sorted({ENVIRONMENT_VARIABLE, TETHER_VARIABLE, *inherited, *task.run.job.cluster.env}):
        command += ["-x", name]  # By name, since a value on a command line is there for all to read.
    if hosts := hosts_of(task):
        command += ["--host", ",".join(host.name for host in hosts), "--map-by", "seq"]
        # Otherwise it shortens a full name in one list only, and finds that host "not in your allocation".
        command += ["--mca", "orte_keep_fqdn_hostnames", "1"]
    launch_ranks(task, {0: command}, _BLAME)
