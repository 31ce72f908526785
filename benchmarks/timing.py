"""Times whole processes, and prints rows of results."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_mb: float
    """The peak resident memory of the largest process."""
    printed: str

    @property
    def result(self) -> Any:
        return json.loads(self.printed)


def timed(*command: object, env: Mapping[str, str] | None = None) -> Timed:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.monotonic()
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env={**os.environ, **(env or {})}
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - started, status
        output.seek(0)
        errors.seek(0)
        if status or os.environ.get("BENCHMARK_VERBOSE"):
            sys.stderr.write(errors.read()[-6000:])
        if status:
            raise SystemExit(f"Failed: {command}")
        return Timed(seconds, usage.ru_maxrss / 1024, output.read())


def imagepipeline(*arguments: object) -> Timed:
    return timed(sys.executable, "-m", "imagepipeline", *arguments, "--json")


def around(measure: Callable[[], float], other: Callable[[], Result]) -> tuple[float, Result]:
    """Measures before and after the other work, and gives the mean: a shared machine's speed drifts."""
    before, result = measure(), other()
    return (before + measure()) / 2, result


def header(*titles: str) -> None:
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
