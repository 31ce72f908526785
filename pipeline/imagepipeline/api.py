"""What Python programs call: run a job, list a model's versions, and load one."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from imagepipeline.artifacts.healing import retry_after_repair, with_way_out
from imagepipeline.artifacts.registry import Registry, VersionRow
from imagepipeline.artifacts.reviews import find_job
from imagepipeline.inference.model import Model
from imagepipeline.inference.releases import Release
from imagepipeline.spec import Job, parse_job
from imagepipeline.stages import STAGES, Stage, result_of, run_stage, steps_before
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.damage import Damaged

log = logging.getLogger(__name__)


def run(
    job: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    store: str | os.PathLike[str] | None = None,
    until: Stage | None = None,
) -> dict[str, Any]:
    """Runs the stages of a job in this process, and returns what `imagepipeline run --json` prints.

    `job` is a job file, a folder, a manifest, a mapping with the keys of a job file, or the name of a model
    that `pick --classes` started. `overrides` are `KEY=VALUE` strings, as `--set` takes them. Raises
    `UserError` for a mistake in the job or its input, and `RetriableError` for a fault that calling again may
    outlast.
    """
    if until not in (None, *STAGES):
        raise UserError(f'"{until}" is not a stage. {did_you_mean(str(until), STAGES)}')
    opened = Store.at(store)
    spec = (
        parse_job(job, overrides) if isinstance(job, Mapping) else find_job(os.fspath(job), overrides, opened)
    )
    with opened.remembering():
        # A stage remakes what the stages before it made, but only a new ingest can download again.
        return retry_after_repair(opened, lambda: _run_stages(spec, opened, until or STAGES[-1]))


def load(
    model: str | os.PathLike[str],
    version: int | None = None,
    store: str | os.PathLike[str] | None = None,
    *,
    threads: int | None = None,
) -> Model:
    """Loads a model of the registry by its name, or a folder from `imagepipeline models export`.

    `version` defaults to the current one, and `threads` to one for each core.
    """
    try:
        return Model(Release.find(model, version, os.fspath(store) if store else None), threads)
    except Damaged as damage:
        raise with_way_out(damage) from None


def versions(name: str, store: str | os.PathLike[str] | None = None) -> list[VersionRow]:
    """Lists a model's versions, oldest first."""
    return Registry(Store.at(store), name).rows()


def _run_stages(job: Job, store: Store, last: Stage) -> dict[str, Any]:
    from imagepipeline.stages.ingest import ingest

    frozen, ingested = ingest(job, store)
    results = [ingested]
    for stage, fold in [] if last == "ingest" else [*steps_before(job, last), (last, None)]:
        result = run_stage(frozen, stage, fold, is_new=True)
        results.append(result if fold is None else replace(result, summary={}))
    summary = result_of(frozen, *results)
    if job.source.reviewed and "verdict" in summary:
        from imagepipeline.picking.shortfall import shortfall_of

        summary |= shortfall_of(store, job.name)
    log.info("The run took %.1f s", summary["seconds"]["total"])
    return summary
