"""Connects a run to the Beam job, on the runner that its launcher calls for."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pyarrow as pa

from imagepipeline.artifacts.runs import Run
from imagepipeline.launch.yarn.dask import dask_runner, require_dask
from imagepipeline.spec import Job
from imagepipeline_data.beam.decoding import decode_missing
from imagepipeline_data.beam.runner import Runner, StartRunner
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.pictures import picture_cache


def runs_here(job: Job) -> bool:
    """Whether Beam's workers are this process's threads."""
    return job.preprocess.runner is None and job.cluster.launcher != "yarn"


@contextmanager
def lazy_runner(run: Run) -> Iterator[StartRunner]:
    """Starts the runner when it is first asked for, and keeps it until the block ends."""
    with ExitStack() as stack:

        @functools.cache
        def start() -> Runner:
            named = run.job.preprocess.runner
            if named is None and run.job.cluster.launcher == "yarn":
                return stack.enter_context(dask_runner(run))
            if named and "dask" in named.lower():
                require_dask()
            return Runner.from_settings(run.job.preprocess)

        yield start


def ensure_decoded(run: Run, records: pa.Table, recipe: Recipe) -> int:
    """Decodes those of the run's records that the recipe's cache lacks, and returns how many.

    A picture whose file has gone since ingest is still absent from the cache afterwards.
    """
    run.pin(picture_cache(run.store, recipe).folder)
    with lazy_runner(run) as start_runner:
        return decode_missing(run.store, records, recipe, start_runner).count
