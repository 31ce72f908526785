"""Where a Beam pipeline runs."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from imagepipeline_data.beam.settings import PreprocessSettings


@dataclass(frozen=True)
class Runner:
    name: str | None
    """As Beam's `--runner` takes it. None is this process."""
    workers: int
    """How many pieces of work run at once."""
    options: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, settings: PreprocessSettings) -> "Runner":
        return cls(settings.runner, settings.workers or usable_cores(), settings.options)


StartRunner = Callable[[], Runner]
"""Called only when there is work, because a runner may first have to start a cluster."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
