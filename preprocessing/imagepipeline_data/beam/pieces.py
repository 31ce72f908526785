"""Spreads the rows of a table over Beam's workers, a piece at a time.

The table goes into the store with one row group for each piece, and the pipeline carries only their
numbers. Pixels never pass through Beam, whose local runner would hold them in memory four times over.
"""

import itertools
import logging
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.options.pipeline_options import PipelineOptions

from imagepipeline_data.beam.runner import Runner
from imagepipeline_data.errors import UserError
from imagepipeline_data.progress import Advance, progress
from imagepipeline_data.storage import Location, Store

# Beam 2.78's default runner downloads a binary at run time. This one, in memory, runs its workers as
# threads and opens no port. Threads are enough because each hands its decoding to a child process.
_LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"

Handler = Callable[[pa.Table, Advance], None]
"""Does the work for one piece. It must pickle, and bear being called twice."""

_progress_here: dict[str, Advance] = {}
"""Lets workers that are threads of the submitting process move its progress bar."""


@dataclass(frozen=True)
class _Handle:
    plan: Location
    handler: Handler
    description: str
    token: str

    def __call__(self, number: int) -> None:
        with self.plan.open() as stream:
            piece = pq.ParquetFile(stream).read_row_group(number, use_threads=False)
        if advance := _progress_here.get(self.token):
            self.handler(piece, advance)
            return
        with progress(f"{self.description}, piece {number + 1}", len(piece)) as advance:
            self.handler(piece, advance)


def for_each_piece(
    store: Store, runner: Runner, description: str, pieces: Iterable[pa.Table], handler: Handler
) -> None:
    """Runs one Beam pipeline. Callers verify what it stored, as a runner may drop work silently."""
    token = uuid.uuid4().hex
    is_spread = bool(runner.name or runner.options) or runner.workers > 1  # A reshuffle takes long to build.
    with store.attempt() as plan:
        sizes = _write_plan(plan, pieces)
        with progress(description, sum(sizes)) as advance:
            _progress_here[token] = advance
            try:
                # The pipeline stays linear: Beam 2.78's Dask runner runs only a pipeline's last branch.
                with _pipeline(runner, len(sizes)) as pipeline:
                    numbers = pipeline | "Pieces" >> beam.Create(range(len(sizes)), reshuffle=is_spread)
                    _ = numbers | description >> beam.Map(_Handle(plan, handler, description, token))
            finally:
                del _progress_here[token]


def _write_plan(plan: Location, pieces: Iterable[pa.Table]) -> list[int]:
    """Returns how many rows each piece has."""
    first, sizes = next(remaining := iter(pieces)), []
    with plan.create() as stream, pq.ParquetWriter(stream, first.schema) as writer:
        for piece in itertools.chain([first], remaining):
            writer.write_table(piece, row_group_size=len(piece))
            sizes.append(len(piece))
    return sizes


def _pipeline(runner: Runner, pieces: int) -> beam.Pipeline:
    logging.getLogger("apache_beam").setLevel(logging.ERROR)
    logging.getLogger("apache_beam.runners.common").disabled = True  # It logs each error that it raises.
    name = runner.name or _LOCAL_RUNNER
    if name.lower().endswith("daskrunner"):
        name = "apache_beam.runners.dask.dask_runner.DaskRunner"  # Beam 2.78 finds it only by its full name.
        defaults = [f"--dask_npartitions={pieces}"]  # `Reshuffle` does nothing there.
    else:
        defaults = [f"--direct_num_workers={runner.workers}"]
    try:
        return beam.Pipeline(name, PipelineOptions([*defaults, *runner.options]))
    except ValueError as error:
        raise UserError(f"Beam refuses preprocess.runner or preprocess.options: {error}") from None
