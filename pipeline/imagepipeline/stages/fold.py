"""One fold of cross-validation: a fresh model, scored on pictures that it never saw."""

from imagepipeline.artifacts.runs import Run, StageResult
from imagepipeline.training.plan import ensure_trained
from imagepipeline_data.errors import UserError


def run(run: Run, fold: int | None = None) -> StageResult:
    folds = run.job.train.folds
    if folds is None:
        raise UserError("This run has no folds. Set train.folds, and run ingest again.")
    if fold is None or not 0 <= fold < folds:
        raise UserError(f"train.folds is {folds}, so --fold takes a number from 0 to {folds - 1}.")
    return ensure_trained(run, fold)
