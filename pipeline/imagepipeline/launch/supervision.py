"""What the launchers other than YARN's have in common: one launch at a time, and no process left behind."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from imagepipeline.launch.task import ENVIRONMENT_VARIABLE, LaunchSpec
from imagepipeline_data.cores import own_thread_variables
from imagepipeline_data.storage.leases import Lease, hold

WORKER = (sys.executable, "-m", "imagepipeline.launch.worker")
TETHER_VARIABLE = "IMAGEPIPELINE_TETHERED"
"""Tells a worker to exit when its standard input closes, which it does however its launcher ends."""

POLL_SECONDS = 0.2
LEASE_SECONDS = 15
_CHECKPOINT_SECONDS = 60
_LINGER_SECONDS = 3

Child = subprocess.Popen[bytes]


@contextmanager
def sole_launch(task: LaunchSpec) -> Iterator[Lease | None]:
    """Waits out any other launch of the task. Yields its lease, or None if there is no work left to do.

    Check the lease while watching: if this process stalls, another launch takes over the task's folder.
    """
    with hold(task.run.store, task.lease, seconds=LEASE_SECONDS) as lease:
        task.folder.remove()
        yield None if task.output.exists() else lease


def inherited_variables() -> dict[str, str]:
    """Leaves out this process's limits on threads, since a child may run on a larger host."""
    return dict(os.environ.items() - own_thread_variables().items())


def start(command: Sequence[str], task: LaunchSpec, variables: Mapping[str, str], **options: Any) -> Child:
    """Starts a child in its own session, so that Ctrl-C reaches it once: through `stopped_afterwards`."""
    ours = {ENVIRONMENT_VARIABLE: task.to_json(), TETHER_VARIABLE: "1"}
    environment = {**inherited_variables(), **variables, **ours}
    options = {"stdout": sys.__stderr__, **options}
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, start_new_session=True, **options
    )


@contextmanager
def stopped_afterwards(
    children: Collection[Child], interrupt: signal.Signals = signal.SIGINT
) -> Iterator[None]:
    """Ends the children with the block. After Ctrl-C the first, the chief, gets time to save a checkpoint."""
    try:
        yield
        wait_until(lambda: _have_ended(children), _LINGER_SECONDS)
    except KeyboardInterrupt:
        for child in children:
            child.send_signal(interrupt)
        wait_until(lambda: _have_ended(list(children)[:1]), _CHECKPOINT_SECONDS)
        raise
    finally:
        for child in children:
            child.terminate()  # A killed `srun` would leave its job running.
        wait_until(lambda: _have_ended(children), _LINGER_SECONDS)
        for child in children:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            if child.stdin:
                child.stdin.close()


def wait_until(condition: Callable[[], object], seconds: float = float("inf")) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def _have_ended(children: Collection[Child]) -> bool:
    return all(child.poll() is not None for child in children)
