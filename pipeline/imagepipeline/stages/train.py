"""Train: from the exported model and the dataset to a calibrated classifier."""

from imagepipeline.artifacts.runs import Run, StageResult
from imagepipeline.training.plan import ensure_trained


def run(run: Run) -> StageResult:
    return ensure_trained(run)
