"""Supervises `mpirun` or `srun`, which start every rank and stop them all when one fails."""

import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import IO

from imagepipeline.launch.discovery import FIRST_RANK_VARIABLE
from imagepipeline.launch.failures import earliest_failure, failure_of
from imagepipeline.launch.supervision import (
    POLL_SECONDS,
    WORKER,
    Child,
    sole_launch,
    start,
    stopped_afterwards,
)
from imagepipeline.launch.task import LaunchSpec
from imagepipeline_data.errors import RetriableError, UserError

_TAIL_LINES = 20


def launch_ranks(task: LaunchSpec, commands: Mapping[int, Sequence[str]], blame: re.Pattern[str]) -> None:
    """Each command starts the ranks from its key on.

    `blame` finds `rank` and `how` in the line by which a command tells of a failed rank.
    """
    cluster, program = task.run.job.cluster, commands[0][0]
    if not (found := shutil.which(program)):
        raise UserError(f"cluster.launcher is {cluster.launcher}, but {program} is not on PATH.")
    with sole_launch(task) as lease:
        if not lease:
            return
        children: list[Child] = []
        relay = _Relay(blame)
        with stopped_afterwards(children, signal.SIGUSR1):
            for first, (_, *options) in commands.items():
                variables = cluster.env | ({FIRST_RANK_VARIABLE: str(first)} if len(commands) > 1 else {})
                pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
                children.append(start([found, *options, *WORKER], task, variables, **pipes))
                relay.follow(children[-1], first)
            while not task.output.exists():
                statuses = [child.poll() for child in children]
                if any(statuses) or statuses[0] == 0:
                    break
                lease.check()
                time.sleep(POLL_SECONDS)
        relay.finish()
        if task.output.exists():
            return
        if relay.blamed:
            rank, how = relay.blamed[0]
            raise failure_of(task, task.members[rank].name, f"ended: {how}")
        raise earliest_failure(task) or RetriableError(
            f"{program} ended with status {next(filter(None, statuses), 0)}:\n{''.join(relay.tail)}"
        )


class _Relay:
    """Copies the commands' output to ours, and notes its end and the ranks that it blames."""

    def __init__(self, blame: re.Pattern[str]) -> None:
        self.tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self.blamed: list[tuple[int, str]] = []
        self._blame, self._threads = blame, list[threading.Thread]()

    def follow(self, child: Child, first_rank: int) -> None:
        self._threads.append(
            threading.Thread(target=self._copy, args=(child.stdout, first_rank), daemon=True)
        )
        self._threads[-1].start()

    def finish(self) -> None:
        for thread in self._threads:
            thread.join(timeout=5)

    def _copy(self, output: IO[bytes], first_rank: int) -> None:
        with output:
            for raw in output:
                line = raw.decode(errors="replace")
                sys.stderr.write(line)
                self.tail.append(line)
                self.blamed += [
                    (first_rank + int(each["rank"]), each["how"]) for each in self._blame.finditer(line)
                ]
