"""Starts a task's processes with `srun`: as a step of the current allocation, or in a new one."""

import re

from imagepipeline.launch.discovery import hosts_of
from imagepipeline.launch.ranks import launch_ranks
from imagepipeline.launch.task import Task

_BLAME = re.compile(r"srun: error: \S+ tasks? (?P<rank>\d+)\S*: (?P<how>.*)")


def launch(task: Task) -> None:
    cluster = task.run.job.cluster
    roles = [cluster.role(role) for role in task.instances]
    command = [
        "srun",
        f"--job-name={task.run.job.name}-{task.name}",
        f"--ntasks={len(task.members)}",
        f"--cpus-per-task={max(role.vcores for role in roles)}",
        "--kill-on-bad-exit=1",  # Or the peers of a failed rank wait for it for ever.
    ]
    if gpus := max(role.gpus for role in roles):
        command.append(f"--gpus-per-task={gpus}")
    if hosts := hosts_of(task):
        command += [f"--nodelist={','.join(host.name for host in hosts)}", "--distribution=arbitrary"]
    launch_ranks(task, command, _BLAME)
