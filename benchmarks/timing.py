"""Times whole processes, and prints rows of results."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil

Result = TypeVar("Result")
_TURN_SECONDS = 5


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_mb: float
    """The peak resident memory of the largest process."""
    printed: str

    @property
    def result(self) -> Any:
        return json.loads(self.printed)


def timed(
    *command: object, env: Mapping[str, str] | None = None, between: Callable[[], None] | None = None
) -> Timed:
    """Every few seconds the command and its clock are stopped for `between`, if that is given."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.monotonic()
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env={**os.environ, **(env or {})}
        )
        stopped = _take_turns(psutil.Process(process.pid), between) if between else 0
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - started - stopped, status
        output.seek(0)
        errors.seek(0)
        if status or os.environ.get("BENCHMARK_VERBOSE"):
            sys.stderr.write(errors.read()[-6000:])
        if status:
            raise SystemExit(f"Failed: {command}")
        return Timed(seconds, usage.ru_maxrss / 1024, output.read())


def _take_turns(process: psutil.Process, between: Callable[[], None]) -> float:
    """Returns when the process has ended, with the seconds for which it was stopped."""
    stopped, resumed = 0.0, time.monotonic()
    while process.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.05)
        if (now := time.monotonic()) - resumed >= _TURN_SECONDS:
            with suspended([process, *process.children(recursive=True)]):
                between()
            resumed = time.monotonic()
            stopped += resumed - now
    return stopped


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


def imagepipeline(*arguments: object, between: Callable[[], None] | None = None) -> Timed:
    return timed(sys.executable, "-m", "imagepipeline", *arguments, "--json", between=between)


def around(measure: Callable[[], float], other: Callable[[], Result]) -> tuple[float, Result]:
    """Measures before and after the other work, and gives the mean: a shared machine's speed drifts."""
    before, result = measure(), other()
    return (before + measure()) / 2, result


def header(*titles: str) -> None:
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
