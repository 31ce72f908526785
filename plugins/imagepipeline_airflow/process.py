"""One command in a process group of its own: followed line by line, and stopped with all that it started."""

import os
import queue
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO

GRACE_SECONDS = 4.0
"""Airflow 3.3 kills a task five seconds after asking it to stop."""

_POLL_SECONDS = 0.5


def stop_group(leader: subprocess.Popen[str], grace: float) -> None:
    """SIGTERM comes first: it is what makes a stage kill its YARN application and save a checkpoint."""
    if leader.poll() is None:
        signal_group(leader, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            leader.wait(grace)
    signal_group(leader, signal.SIGKILL)


def signal_group(leader: subprocess.Popen[str], number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that has only zombies.
        os.killpg(leader.pid, number)


class Command:
    """A running command."""

    def __init__(self, process: subprocess.Popen[str], output: IO[bytes]) -> None:
        self._process, self._output = process, output

    def log_lines(self) -> Iterator[str]:
        """Standard error as it is written, until the command has ended."""
        if self._process.stderr is None:
            return
        # A thread drains the pipe, so that a command can log its clean-up while `stop` waits for it.
        lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=_drain, args=(self._process.stderr, lines), daemon=True).start()
        while True:
            ended = self._process.poll() is not None
            if ended:
                self.stop()  # The children of a killed command would hold the pipe open.
            try:
                line = lines.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if ended:
                    return
                continue
            if line is None:
                return
            yield line.rstrip()

    def wait(self) -> tuple[int, bytes]:
        """The exit status, which is negative for a signal, and standard output."""
        status = self._process.wait()
        self._output.seek(0)
        return status, self._output.read()

    def stop(self) -> None:
        stop_group(self._process, GRACE_SECONDS)


@contextmanager
def started(
    arguments: Sequence[str], stdin: bytes = b"", terminal: IO[str] | None = None
) -> Iterator[Command]:
    """Nothing of the command outlives this block. Given a `terminal`, it logs there instead."""
    with TemporaryFile() as source, TemporaryFile() as output:
        source.write(stdin)
        source.seek(0)
        process = subprocess.Popen(
            arguments,
            stdin=source,
            stdout=output,
            stderr=terminal or subprocess.PIPE,
            errors="backslashreplace",
            start_new_session=True,
        )
        command = Command(process, output)
        try:
            yield command
        finally:
            command.stop()
            process.wait()


def _drain(stream: IO[str], lines: queue.SimpleQueue[str | None]) -> None:
    with stream:
        for line in stream:
            lines.put(line)
    lines.put(None)
