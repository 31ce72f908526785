"""Times whole processes, and prints rows of results."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil

Command = Sequence[object]
Result = TypeVar("Result")
_TURN_SECONDS = 5


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_mb: float
    """The peak resident memory of the largest process."""
    printed: str
    cpu_seconds: float
    """Of the process and all its children."""

    @property
    def result(self) -> Any:
        return json.loads(self.printed)


class _Started:
    """A command whose output is kept."""

    def __init__(self, command: Command, env: Mapping[str, str] | None = None) -> None:
        self._command, self._files = command, [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
        output, errors = self._files
        self._popen = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env={**os.environ, **(env or {})}
        )
        self.process = psutil.Process(self._popen.pid)

    @property
    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    @property
    def has_ended(self) -> bool:
        return self.process.status() == psutil.STATUS_ZOMBIE

    def turn(self) -> float:
        """Lets it run for a few seconds, or to its end, and returns how long that was."""
        started = time.monotonic()
        while not self.has_ended and time.monotonic() - started < _TURN_SECONDS:
            time.sleep(0.01)
        return time.monotonic() - started

    def result(self, seconds: float) -> Timed:
        _, self._popen.returncode, usage = os.wait4(self._popen.pid, 0)
        with self._files[0] as output, self._files[1] as errors:
            output.seek(0)
            errors.seek(0)
            if self._popen.returncode or os.environ.get("BENCHMARK_VERBOSE"):
                sys.stderr.write(errors.read()[-6000:])
            if self._popen.returncode:
                raise SystemExit(f"Failed: {self._command}")
            return Timed(seconds, usage.ru_maxrss / 1024, output.read(), usage.ru_utime + usage.ru_stime)


def timed(
    *command: object, env: Mapping[str, str] | None = None, between: Callable[[], None] | None = None
) -> Timed:
    """Every few seconds the command and its clock are stopped for `between`, if that is given."""
    started = _Started(command, env)
    seconds = started.turn()
    while not started.has_ended:
        if between:
            with suspended(started.family):
                between()
        seconds += started.turn()
    return started.result(seconds)


def in_turns(*commands: Command) -> list[Timed]:
    """Runs one at a time, for a few seconds each, so that all meet the same drift in the machine's speed."""
    started, seconds, stops = [], [0.0] * len(commands), [ExitStack() for _ in commands]
    while not started or not all(each.has_ended for each in started):
        for at, command in enumerate(commands):
            stops[at].close()
            if at == len(started):
                started.append(_Started(command))
            seconds[at] += started[at].turn()
            stops[at].enter_context(suspended(started[at].family))
    return [each.result(taken) for each, taken in zip(started, seconds, strict=True)]


@contextmanager
def suspended(processes: Iterable[psutil.Process]) -> Iterator[None]:
    def resume(process: psutil.Process) -> None:
        with suppress(psutil.NoSuchProcess):
            process.resume()

    with ExitStack() as stack:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                stack.callback(resume, process)
        yield


def command(*arguments: object) -> Command:
    return sys.executable, "-m", "imagepipeline", *arguments, "--json"


def imagepipeline(*arguments: object, between: Callable[[], None] | None = None) -> Timed:
    return timed(*command(*arguments), between=between)


def around(measure: Callable[[], float], other: Callable[[], Result]) -> tuple[float, Result]:
    """Measures before and after the other work, and gives the mean: a shared machine's speed drifts."""
    before, result = measure(), other()
    return (before + measure()) / 2, result


def header(*titles: str) -> None:
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
