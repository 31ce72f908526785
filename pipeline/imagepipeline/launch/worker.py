"""The entry point of every launched process: `python -m imagepipeline.launch.worker`."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress

from imagepipeline.launch.discovery import find_topology
from imagepipeline.launch.failures import record_failure
from imagepipeline.launch.sharing import take_own_cards
from imagepipeline.launch.supervision import TETHER_VARIABLE
from imagepipeline.launch.task import ENVIRONMENT_VARIABLE, LaunchSpec
from imagepipeline.launch.topology import Topology
from imagepipeline.logs import name_process, start_logging
from imagepipeline.startup import remove_own_tmpdir, tune_process
from imagepipeline_data.errors import RetriableError, UserError


def work(task: LaunchSpec, topology: Topology) -> None:
    """Performs this process's part of the task, and leaves its traceback in the store if that fails."""
    name_process(topology.name)
    if topology.addresses:
        os.environ["TF_CONFIG"] = json.dumps(topology.tf_config())
    try:
        task.perform(take_own_cards(task, topology))
    except Exception as error:
        record_failure(task, topology.name, error)
        raise


def _exit_with_launcher() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    remove_own_tmpdir()
    os._exit(1)


def main() -> None:
    tune_process()
    start_logging()
    # `mpirun` and `srun` keep SIGINT for themselves and pass SIGUSR1 on.
    signal.signal(signal.SIGUSR1, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A shell starts background jobs with it ignored.
    # Left to itself, SIGTERM would skip the blocks that remove temporary folders.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Open MPI gives standard input to rank 0 alone, and stops the other ranks when that one fails.
    if TETHER_VARIABLE in os.environ and os.environ.get("OMPI_COMM_WORLD_RANK", "0") == "0":
        threading.Thread(target=_exit_with_launcher, daemon=True).start()
    task = LaunchSpec.from_json(os.environ[ENVIRONMENT_VARIABLE])
    # No failing status after Ctrl-C: `srun` would kill the chief before it has saved its checkpoint.
    with suppress(KeyboardInterrupt):
        try:
            work(task, find_topology(task))
        except (UserError, RetriableError) as error:
            sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
