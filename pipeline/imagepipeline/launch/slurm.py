"""Starts a task's processes with `srun`: as steps of the current allocation, or in new ones."""

import itertools
import math
import os
import re

from imagepipeline.launch.discovery import hosts_of
from imagepipeline.launch.ranks import launch_ranks
from imagepipeline.launch.task import LaunchSpec

_BLAME = re.compile(r"srun: error: \S+ tasks? (?P<rank>\d+)\S*: (?P<how>.*)")


def launch(task: LaunchSpec) -> None:
    """One `srun` gives all its tasks as many GPUs, so roles that differ in that get one each."""
    gpus = [task.run.job.cluster.role(member.role).gpus for member in task.members]
    groups = [list(ranks) for _, ranks in itertools.groupby(range(len(gpus)), gpus.__getitem__)]
    launch_ranks(task, {ranks[0]: _srun(task, ranks) for ranks in groups}, _BLAME)


def _srun(task: LaunchSpec, ranks: list[int]) -> list[str]:
    roles = [task.run.job.cluster.role(task.members[rank].role) for rank in ranks]
    cores = max(role.vcores for role in roles)
    command = [
        "srun",
        f"--job-name={task.run.job.name}-{task.name}",
        f"--ntasks={len(ranks)}",
        f"--cpus-per-task={cores}",
        "--kill-on-bad-exit=1",  # Or the peers of a failed rank wait for it for ever.
    ]
    is_one_of_several = len(ranks) < len(task.members)
    # The site's default may be all of a node's memory, for which the other roles' jobs would wait for ever.
    if any(role.memory for role in roles) or (is_one_of_several and "SLURM_JOB_ID" not in os.environ):
        command.append(f"--mem-per-cpu={math.ceil(max(role.mebibytes for role in roles) / cores)}M")
    if roles[0].gpus:
        command.append(f"--gpus-per-task={roles[0].gpus}")
    elif is_one_of_several:  # A step takes all of an allocation's GPUs unless told otherwise.
        command += ["--gres=none", "--overlap"]
    if hosts := hosts_of(task):
        command += [f"--nodelist={','.join(hosts[rank].name for rank in ranks)}", "--distribution=arbitrary"]
    return command
