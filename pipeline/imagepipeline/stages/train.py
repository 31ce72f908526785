"""Train: from the exported model and the dataset to a calibrated classifier."""

from imagepipeline.runs import Outcome, Run
from imagepipeline.training.plan import ensure_trained


def run(run: Run) -> Outcome:
    return ensure_trained(run)
