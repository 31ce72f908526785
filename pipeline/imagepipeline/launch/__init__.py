"""Runs a task in the processes that a job's `cluster` section asks for."""

import importlib

from imagepipeline.launch.failures import earliest_failure
from imagepipeline.launch.task import LaunchSpec
from imagepipeline.launch.topology import Topology
from imagepipeline_data.errors import RetriableError

__all__ = ["LaunchSpec", "Topology", "launch"]


def launch(task: LaunchSpec) -> None:
    """Returns once the task's output exists, which is the only thing that counts as success.

    Each launcher is a module here with a function `launch(task)`.
    """
    if task.run.store.has(task.output):
        return
    importlib.import_module(f"{__name__}.{task.run.job.cluster.launcher}").launch(task)
    if not task.output.exists():
        raise earliest_failure(task) or RetriableError(
            f"The {task.name} processes ended without publishing {task.output}. Try again."
        )
