"""The head phase of a job that does not say how to train: the head is solved for, and takes no steps."""

import tempfile
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from imagepipeline.model.head import LinearHead
from imagepipeline.spec import Job
from imagepipeline.tasks import task_of
from imagepipeline.training.checkpoints import Checkpoint, Progress
from imagepipeline.training.context import Context
from imagepipeline.training.examples import Examples, assign_folds, sample_of
from imagepipeline.training.plan import Phase
from imagepipeline.training.readers import Reader, windows_of
from imagepipeline.training.regression import FOLDS, Block, Damping, Linear, choose_penalty, fit
from imagepipeline.training.reporting import Reporter
from imagepipeline.training.trained import PhaseResult
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.documents import Json

_SAMPLE = 4096
"""About this many pictures choose the penalty, and draw the curves."""
SHARED_VARIANCE = 0.8
"""More than for a head that takes steps: a penalty does better when features keep most of their own scale."""


class _Spool:
    """The training features on the local disk, since each pass reads them all and the store may be far."""

    def __init__(self, reader: Reader, file: BinaryIO) -> None:
        self._examples, self._file, self._sizes = reader.examples, file, []
        for features in windows_of(reader):
            if not np.isfinite(features).all():
                raise UserError("The backbone gives features that are not finite. Check its weights.")
            np.save(file, features)
            self._sizes.append(len(features))

    def features(self) -> Iterator[np.ndarray]:
        self._file.seek(0)
        return (np.load(self._file) for _ in self._sizes)

    def transform(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        start = 0
        for features in self.features():
            self._file.seek(start)
            np.save(self._file, function(features))
            start = self._file.tell()

    def __iter__(self) -> Iterator[Block]:
        ends = np.cumsum(self._sizes)[:-1]
        columns = (np.split(each, ends) for each in (self._examples.labels, self._examples.weights))
        return map(Block, self.features(), *columns)


def solve_head(context: Context, phase: Phase, reporter: Reporter) -> tuple[LinearHead, PhaseResult]:
    """Fits the head by L-BFGS, each of whose steps is recorded as an epoch."""
    job, readers, checkpoints = context.job, context.readers(phase), context.checkpoints(phase)
    if checkpoint := checkpoints.latest():
        head, progress = LinearHead(*checkpoint.weights), checkpoint.progress
    else:
        with tempfile.TemporaryFile() as file:
            head, progress = _solve(job, len(context.dataset.classes), readers, _Spool(readers[0], file))
        if not phase.is_last:  # Other workers and retries start fine-tuning from this.
            checkpoints.save(Checkpoint(progress, list(head), [], []), job.train.checkpoints.keep)
    last, validation = progress.epochs[-1], readers[1].examples.first(_SAMPLE)
    logits = head.logits(readers[1].read(np.arange(len(validation))))
    reporter.solved(progress.epochs, validation.labels, logits)
    summary = {
        "phase": phase.name,
        "epochs": len(progress.epochs),
        "steps": progress.step,
        "batch_size": len(readers[0].examples),
        "kept_epoch": len(progress.epochs),
        "stopped_early": False,
        "resumed_at_step": progress.step if checkpoint else None,
        "pictures_per_second": last["pictures_per_second"],
        "seconds": sum(each["seconds"] for each in progress.epochs),
        "penalty": last["penalty"],
    }
    return head, PhaseResult(progress, summary)


def _solve(
    job: Job, classes: int, readers: tuple[Reader, Reader], spool: _Spool
) -> tuple[LinearHead, Progress]:
    train, validation = readers[0].examples, readers[1].examples.first(_SAMPLE)
    learning = task_of(job.task).learning
    rows = sample_of(train.strata, _SAMPLE, evenly=False)
    head = LinearHead.standardising(spool.features(), classes, SHARED_VARIANCE)
    standardised = head.standardised
    damped = Damping.of(features := standardised(readers[0].read(rows)))
    spool.transform(lambda features: damped(standardised(features)))

    sample = _block(damped(features), train.take(rows))
    folds = assign_folds(train.rows.take(rows), FOLDS, job.train.seed)
    penalty = choose_penalty(learning, sample, folds, classes)

    validating = _block(damped(standardised(readers[1].read(np.arange(len(validation))))), validation)
    epochs: list[Json] = []
    clock = time.monotonic()

    def record(model: Linear) -> None:
        nonlocal clock
        seconds, seen = time.monotonic() - clock, _scores(job, model, sample)
        unseen = _scores(job, model, validating) if len(validation) else {}
        epochs.append(
            {"phase": "head", "epoch": len(epochs) + 1, "step": len(epochs) + 1}
            | {name: seen[name] for name in ("loss", "accuracy")}
            | {"validation_loss": None, "validation_accuracy": None}
            | {f"validation_{name}": value for name, value in unseen.items()}
            | {"penalty": penalty, "pictures_per_second": len(train) / seconds, "seconds": seconds}
        )
        clock = time.monotonic()

    solution = fit(learning, spool, Linear.zeros(len(head.mean), classes), penalty, after_step=record)
    if not epochs:  # The features say nothing, so the start is the solution.
        record(solution)
    seen = learning.counts(train.labels, classes) * len(epochs)
    progress = Progress(seen.tolist(), len(epochs), epochs, best_epoch=len(epochs))
    return head.with_regression(*damped.folded_into(solution)), progress


def _block(features: np.ndarray, examples: Examples) -> Block:
    return Block(features, examples.labels, examples.weights)


def _scores(job: Job, model: Linear, block: Block) -> dict[str, float]:
    learning, logits = task_of(job.task).learning, model.logits(block.features)
    loss, _ = learning.crossentropy(block.labels, logits, block.weights)
    return {"loss": loss / len(logits), **learning.measure(job, block.labels, logits)}
