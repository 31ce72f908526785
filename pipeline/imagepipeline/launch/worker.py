"""The entry point of every launched process: `python -m imagepipeline.launch.worker`."""

import json
import os

from imagepipeline.launch.failures import record_failure
from imagepipeline.launch.task import ENVIRONMENT_VARIABLE, Task
from imagepipeline.launch.topology import Topology
from imagepipeline.logs import start_logging


def work(task: Task, topology: Topology) -> None:
    """Performs this process's part of the task, and leaves its traceback in the store if that fails."""
    try:
        task.perform(topology)
    except Exception as error:
        record_failure(task, topology.name, error)
        raise


def main() -> None:
    start_logging()
    task = Task.from_json(os.environ[ENVIRONMENT_VARIABLE])
    work(task, Topology.from_tf_config(json.loads(os.environ["TF_CONFIG"])))


if __name__ == "__main__":
    main()
