"""Running a job from Python."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from imagepipeline.runs import Outcome
from imagepipeline.spec import load_job, parse_job
from imagepipeline.stages import STAGES, Stage, result_of, run_stage
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.storage import Store


def run(
    job: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    store: str | os.PathLike[str] | None = None,
    until: Stage | None = None,
) -> dict[str, Any]:
    """Runs the stages of a job in this process, and returns what `imagepipeline run --json` prints.

    `job` is a job file, a folder, a manifest, or a mapping with the keys of a job file. `overrides` are
    `KEY=VALUE` strings, as `--set` takes them. Raises `UserError` for a mistake in the job or its
    input, and `RetriableError` for a fault that calling again may outlast.
    """
    from imagepipeline.stages.ingest import ingest

    if until not in (None, *STAGES):
        raise UserError(f'"{until}" is not a stage. {did_you_mean(str(until), STAGES)}')
    spec = parse_job(job, overrides) if isinstance(job, Mapping) else load_job(os.fspath(job), overrides)
    frozen, ingested = ingest(spec, Store.at(store))
    outcomes = [ingested]
    for stage in STAGES[1 : STAGES.index(until or STAGES[-1]) + 1]:
        if stage == "evaluate":
            folds = [run_stage(frozen, "fold", fold) for fold in range(spec.train.folds or 0)]
            outcomes += [Outcome(fold.output, work=fold.work) for fold in folds]
        outcomes.append(run_stage(frozen, stage))
    return result_of(frozen, *outcomes)
