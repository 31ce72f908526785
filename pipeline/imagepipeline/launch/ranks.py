"""Supervises `mpirun` or `srun`, which start every rank and stop them all when one fails."""

import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import IO

from imagepipeline.launch.failures import earliest_failure, failure_of
from imagepipeline.launch.supervision import (
    POLL_SECONDS,
    WORKER,
    sole_launch,
    start,
    stopped_afterwards,
)
from imagepipeline.launch.task import Task
from imagepipeline_data.errors import RetriableError, UserError

_TAIL_LINES = 20


def launch_ranks(task: Task, command: Sequence[str], blame: re.Pattern[str]) -> None:
    """`blame` finds `rank` and `how` in the line by which the command tells of a failed rank."""
    if not shutil.which(command[0]):
        raise UserError(
            f"cluster.launcher is {task.run.job.cluster.launcher}, but {command[0]} is not on PATH."
        )
    with sole_launch(task) as lease:
        if not lease:
            return
        child = start([*command, *WORKER], task, {}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        tail: list[str] = []
        blamed: list[re.Match[str]] = []
        relay = threading.Thread(target=_relay, args=(child.stdout, tail, blame, blamed), daemon=True)
        relay.start()
        with stopped_afterwards([child], signal.SIGUSR1):
            while child.poll() is None and not task.output.exists():
                lease.check()
                time.sleep(POLL_SECONDS)
        relay.join(timeout=5)
        if task.output.exists():
            return
        if blamed:
            raise failure_of(task, task.members[int(blamed[0]["rank"])].name, f"ended: {blamed[0]['how']}")
        raise earliest_failure(task) or RetriableError(
            f"{command[0]} ended with status {child.returncode}:\n{''.join(tail)}"
        )


def _relay(output: IO[bytes], tail: list[str], blame: re.Pattern[str], blamed: list[re.Match[str]]) -> None:
    with output:
        for raw in output:
            line = raw.decode(errors="replace")
            sys.stderr.write(line)
            tail[:] = [*tail[1 - _TAIL_LINES :], line]
            blamed.extend(blame.finditer(line))
