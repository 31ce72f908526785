"""The evaluator role scores the newest checkpoint on the whole validation split, until training ends."""

import logging
import time

from imagepipeline.training.context import Context
from imagepipeline.training.plan import Phase
from imagepipeline.training.reporting import format_metrics
from imagepipeline.training.step import ReplicatedForward
from imagepipeline.training.trained import validation_scores
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import encode_json

_POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


def evaluate_checkpoints(context: Context) -> None:
    forwards: dict[str, ReplicatedForward] = {}
    while not context.task.output.exists():
        time.sleep(_POLL_SECONDS)
        for phase in context.phases:
            names = context.checkpoints(phase).names()
            if names and len(context.splits.validation) and not _file(context, phase, names[-1]).exists():
                if phase.name not in forwards:
                    forwards[phase.name] = ReplicatedForward(context.model(phase))
                _score(context, phase, forwards[phase.name])


def _file(context: Context, phase: Phase, checkpoint: str) -> Location:
    return context.checkpoints_folder / f"evaluator/{context.phases.index(phase)}-{checkpoint}.json"


def _score(context: Context, phase: Phase, forward: ReplicatedForward) -> None:
    if checkpoint := context.checkpoints(phase).latest():
        examples, step = context.splits.validation, checkpoint.progress.step
        context.model(phase).set_weights(checkpoint.weights)
        logits = forward.outputs(context.reader(phase, examples), phase.validation_batch(context.job))
        scores = validation_scores(context.job, examples, logits)
        record = {"phase": phase.name, "step": step} | {f"validation_{key}": scores[key] for key in scores}
        context.store.write_once(_file(context, phase, checkpoint.name), encode_json(record))
        log.info("The evaluator scored step %d of %s: %s", step, phase.name, format_metrics(scores))
