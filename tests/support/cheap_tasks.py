"""Tasks that import no TensorFlow, and a command that launches one: RUN_URI FUNCTION

Jobs list this file under `code`, which is the only way that containers get it.
"""

import os
import signal
import sys
import tempfile
import time

from imagepipeline.artifacts.runs import Run
from imagepipeline.launch import LaunchSpec, launch
from imagepipeline.logs import start_logging
from imagepipeline.startup import tune_process
from imagepipeline_data.errors import RetriableError, UserError


def describe(task, topology):
    """Publishes what each process sees."""
    import imagepipeline

    word = {
        "environ": dict(os.environ),
        "folder": os.path.realpath("."),
        "litter": os.path.realpath(tempfile.mkdtemp()),
        "code": imagepipeline.__file__,
        "path": sys.path,
        "addresses": topology.addresses,
        "shares_gpus": topology.shares_gpus,
    }
    if topology.rank is not None:
        words = task.gather(topology, "described", word)
        if topology.is_chief:
            task.run.store.build(task.output, lambda _: {"processes": words})


def wait(task, topology):
    """Waits until the test says go. Servers wait for ever."""
    print("waiting", flush=True)
    while topology.role == "ps" or not (task.run.store / "go").exists():
        time.sleep(0.3)
    describe(task, topology)


def fail_in_turn(task, topology):
    """The worker raises first, but it is the chief whose process ends first."""
    if not topology.is_chief:
        import atexit

        atexit.register(time.sleep, 60)
        raise ZeroDivisionError("the first cause")
    while not (task.folder / "failures").entries():
        time.sleep(0.1)
    raise ConnectionError("only a consequence")


def crash(task, topology):
    print("last words", flush=True)
    os.kill(os.getpid(), signal.SIGSEGV)


def task_of(run, function):
    return LaunchSpec(
        function,
        f"cheap_tasks:{function}",
        run,
        run.store / f"outputs/{function}",
        roles=("chief", "worker", "ps"),
    )


if __name__ == "__main__":
    tune_process()
    start_logging()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        launch(task_of(Run.open(sys.argv[1]), sys.argv[2]))
    except (UserError, RetriableError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
