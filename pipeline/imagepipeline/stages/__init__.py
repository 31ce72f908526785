"""The stages. After ingest, each is a module with a function `run(run: Run) -> Outcome`.

A stage's module is imported when the stage starts, and imports Beam or TensorFlow only once it has
found that there is work to do.
"""

import importlib
import logging
from dataclasses import asdict
from typing import Any, Literal, get_args

from imagepipeline.runs import Outcome, Run, Work

Stage = Literal["ingest", "preprocess", "export", "train", "evaluate", "promote"]
STAGES: tuple[Stage, ...] = get_args(Stage)

log = logging.getLogger(__name__)


def run_stage(run: Run, stage: str, fold: int | None = None) -> Outcome:
    """Runs a stage after ingest, or one fold of cross-validation, unless it has ended in this run."""
    name, arguments = (stage, ()) if fold is None else (f"{stage}-{fold}", (fold,))
    if ended := run.outcome(name):
        return ended
    log.info("Stage: %s", name)
    outcome: Outcome = importlib.import_module(f"{__name__}.{stage}").run(run, *arguments)
    run.record(name, outcome)
    return outcome


def result_of(run: Run, *outcomes: Outcome) -> dict[str, Any]:
    """What `--json` prints for these stages of a run."""
    summaries = {key: value for outcome in outcomes for key, value in outcome.summary.items()}
    return {"run": run.folder.uri, **summaries, "work": asdict(sum((each.work for each in outcomes), Work()))}
