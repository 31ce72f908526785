"""The stages. After ingest, each is a module with a function `run(run: Run) -> StageResult`.

A stage's module is imported when the stage starts, and imports Beam or TensorFlow only once it has
found that there is work to do.
"""

import importlib
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, Literal, get_args

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.healing import retry_after_repair
from imagepipeline.artifacts.old_formats import upgrade
from imagepipeline.artifacts.runs import Run, StageResult, Work
from imagepipeline.launch.devices import share_gpu_memory
from imagepipeline.spec import Job
from imagepipeline_data.cores import limit_threads
from imagepipeline_data.progress import activity

Stage = Literal["ingest", "preprocess", "export", "train", "evaluate", "promote"]
STAGES: tuple[Stage, ...] = get_args(Stage)
_LOOKED_FOR = (
    *(layout.DATASETS, layout.TRAININGS, layout.CHECKPOINTS, layout.CONVERSIONS),
    *(layout.PREDICTIONS, layout.EVALUATIONS, layout.VERDICTS),
)
"""What a retraining asks for by a new key, time and again."""

log = logging.getLogger(__name__)


def run_stage(run: Run, stage: str, fold: int | None = None, *, is_new: bool = False) -> StageResult:
    """Runs a stage after ingest, or one fold of cross-validation, unless it has ended in this run.

    `is_new` says that it cannot have, which spares asking the store.
    """
    work = Work()

    def remake_inputs() -> None:
        """Each earlier stage finds its output by its key, so only what was set aside is made again."""
        nonlocal work
        for earlier in steps_before(run.job, stage):
            work += _perform(run, *earlier).work

    def perform() -> StageResult:
        return (None if is_new else run.result(_name_of(stage, fold))) or _perform(run, stage, fold)

    with run.store.remembering():
        upgrade(run.store)  # An older release may have begun this run.
        result = retry_after_repair(run.store, perform, remake_inputs)
    return replace(result, work=result.work + work)


def steps_before(job: Job, stage: str) -> list[tuple[str, int | None]]:
    """The stages and folds after ingest whose outputs this stage needs, in order."""
    folds = [("fold", index) for index in range(job.train.folds or 0)]
    steps = [
        ("preprocess", None),
        ("export", None),
        ("train", None),
        *folds,
        ("evaluate", None),
        ("promote", None),
    ]
    return steps[: steps.index(("train" if stage == "fold" else stage, None))]


def _name_of(stage: str, fold: int | None) -> str:
    return stage if fold is None else f"{stage}-{fold}"


def _perform(run: Run, stage: str, fold: int | None) -> StageResult:
    name, module = _name_of(stage, fold), importlib.import_module(f"{__name__}.{stage}")
    for kind in _LOOKED_FOR:
        kind.at(run.store).list_ahead()
    share_gpu_memory()
    limit_threads()
    with timed_stage(name) as seconds:
        result: StageResult = module.run(run) if fold is None else module.run(run, fold)
    run.record(name, result := replace(result, seconds=seconds))
    return result


@contextmanager
def timed_stage(name: str) -> Iterator[dict[str, float]]:
    """Yields a mapping that has the stage's seconds once it has ended."""
    log.debug("Stage: %s", name)
    start, seconds = time.monotonic(), dict[str, float]()
    with activity(f"in the stage {name}"):
        yield seconds
    import pyarrow as pa

    pa.default_memory_pool().release_unused()  # Or the next stage's peak would lie on top of this one's.
    seconds[name] = round(time.monotonic() - start, 2)
    log.info("Stage %s took %.1f s", name, seconds[name])


def result_of(run: Run, *results: StageResult) -> dict[str, Any]:
    """What `--json` prints for these stages of a run."""
    summaries = {key: value for result in results for key, value in result.summary.items()}
    seconds = {name: each for result in results for name, each in result.seconds.items()}
    return {
        "run": run.folder.uri,
        **summaries,
        "work": asdict(sum((each.work for each in results), Work())),
        "seconds": seconds | {"total": round(sum(seconds.values()), 2)},
    }
