"""Where a Beam pipeline runs."""

from collections.abc import Callable
from dataclasses import dataclass

from imagepipeline_data.beam.settings import PreprocessSettings
from imagepipeline_data.cores import usable_cores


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
