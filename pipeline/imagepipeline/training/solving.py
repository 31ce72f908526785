"""The head phase of a job that does not say how to train: the head is solved for, and takes no steps.

A head that ships as it is learns from train and validation together. Five more heads each leave out one
fold, and their predictions for it do the validation split's work.
"""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from imagepipeline.model.head import LinearHead
from imagepipeline.spec import Job
from imagepipeline.tasks import task_of
from imagepipeline.training.checkpoints import Checkpoint, Progress
from imagepipeline.training.context import Context
from imagepipeline.training.examples import Examples, sample_of
from imagepipeline.training.held_out import FOLDS, HeldOut, folds_of
from imagepipeline.training.names import NamedHeads
from imagepipeline.training.plan import Phase, kernel_of_names
from imagepipeline.training.readers import Reader, windows_of
from imagepipeline.training.regression import Block, Damping, Linear, choose_penalty, fit
from imagepipeline.training.reporting import Reporter
from imagepipeline.training.trained import PhaseResult
from imagepipeline_data.errors import UserError
from imagepipeline_data.progress import activity, so_far
from imagepipeline_data.storage.documents import Json

_SAMPLE = 4096
"""About this many pictures choose the penalty, and draw the curves."""
_ENOUGH_OUT_OF_FOLD = 10_000
"""A larger set leaves out only as many folds as hold this many pictures."""
_FOLD_TOLERANCE = 1e-4
SHARED_VARIANCE = 0.8
"""More than for a head that takes steps: a penalty does better when features keep most of their own scale."""


class Solution(NamedTuple):
    head: LinearHead
    epochs: list[Json]
    """The steps of L-BFGS, for the head that leaves out the first fold or else the validation split."""
    out_of_fold: HeldOut | None = None
    without_validation: LinearHead | None = None
    """Given with `out_of_fold`. A warm start begins from it, so that it can still validate."""


class _Spool:
    """The training features on the local disk, since each pass reads them all and the store may be far."""

    def __init__(self, reader: Reader, file: BinaryIO) -> None:
        self._examples, self._file, self._sizes = reader.examples, file, []
        for features in windows_of(reader):
            if not np.isfinite(features).all():
                raise UserError("The backbone gives features that are not finite. Check its weights.")
            np.save(file, features)
            self._sizes.append(len(features))
            so_far(f"{sum(self._sizes):,} of {len(self._examples):,} pictures")

    def features(self) -> Iterator[np.ndarray]:
        self._file.seek(0)
        return (np.load(self._file) for _ in self._sizes)

    def transform(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        start = 0
        for features in self.features():
            self._file.seek(start)
            np.save(self._file, function(features))
            start = self._file.tell()

    def blocks(self, chosen: np.ndarray) -> Callable[[], Iterator[Block]]:
        """Returns a function that starts a pass over the chosen examples. A single block stays in memory."""
        examples, ends = self._examples, np.cumsum(self._sizes)[:-1]
        columns = [np.split(each, ends) for each in (examples.labels, examples.weights)]

        def read() -> Iterator[Block]:
            return map(Block.take, map(Block, self.features(), *columns), np.split(chosen, ends))

        return read if len(ends) else list(read()).__iter__


def solve_head(context: Context, phase: Phase, reporter: Reporter) -> tuple[LinearHead, PhaseResult]:
    """Fits the head by L-BFGS, each of whose steps is recorded as an epoch."""
    job, splits, checkpoints = context.job, context.splits, context.checkpoints(phase)
    if checkpoint := checkpoints.latest():
        head, progress = LinearHead(*checkpoint.weights), checkpoint.progress
        out_of_fold = without_validation = None
    else:
        classes, validates = len(context.dataset.classes), np.arange(len(splits.both)) >= len(splits.train)
        # A warm start may have learnt every fold, and a sample must not grow by the validation split.
        across_folds = phase.is_last and not (job.model.warm_start or splits.is_sample)
        names = kernel_of_names(context.store, job, context.dataset.classes)
        head, epochs, out_of_fold, without_validation = solve(
            job,
            classes,
            context.reader(phase, splits.both),
            validates,
            across_folds=across_folds,
            names=names,
        )
        seen = context.learning.counts((splits.both if out_of_fold else splits.train).labels, classes)
        progress = Progress((seen * len(epochs)).tolist(), len(epochs), epochs, best_epoch=len(epochs))
        if not phase.is_last:  # Other workers and retries start fine-tuning from this.
            checkpoints.save(Checkpoint(progress, list(head), [], []), job.train.checkpoints.keep)
    if out_of_fold:
        reporter.solved(progress.epochs, out_of_fold.examples.labels, out_of_fold.logits)
    else:
        validation = context.reader(phase, splits.validation.first(_SAMPLE))
        features = validation.read(np.arange(len(validation.examples)))
        logits = head.logits(features.reshape(-1, len(head.mean)))  # Picked pictures may all train.
        reporter.solved(progress.epochs, validation.examples.labels, logits)
    last = progress.epochs[-1]
    summary: Json = {
        "phase": phase.name,
        "epochs": len(progress.epochs),
        "steps": progress.step,
        "batch_size": len(splits.both if out_of_fold else splits.train),
        "kept_epoch": len(progress.epochs),
        "stopped_early": False,
        "resumed_at_step": progress.step if checkpoint else None,
        "pictures_per_second": last["pictures_per_second"],
        "seconds": sum(each["seconds"] for each in progress.epochs),
        **{name: last[name] for name in ("penalty", "weight_of_names") if name in last},
    }
    return head, PhaseResult(progress, summary, out_of_fold=out_of_fold, warm_start_head=without_validation)


def solve(
    job: Job,
    classes: int,
    reader: Reader,
    validates: np.ndarray,
    *,
    across_folds: bool,
    names: np.ndarray | None = None,
) -> Solution:
    """Learns from all of the reader's examples `across_folds`, and otherwise leaves out those that validate.

    It also leaves them out if a few large groups fill the folds so unevenly that folds would tell less.
    `names` is the kernel that gives the logits of the classes' names, on a text-image backbone.
    """
    examples, learning = reader.examples, task_of(job.task).learning
    folds = folds_of(examples.rows)
    scored = _can_be_scored(examples.strata, folds)
    across_folds = across_folds and scored.sum() >= max(validates.sum(), 1)
    trains = np.ones(len(examples), bool) if across_folds else ~validates
    left_out = [scored & (folds == fold) for fold in np.unique(folds[scored])] if across_folds else []

    with tempfile.TemporaryFile() as file:
        with activity("gathering the features"):
            spool = _Spool(reader, file)
        head = LinearHead.standardising(spool.features(), classes, SHARED_VARIANCE)
        rows = np.flatnonzero(trains)[sample_of(examples.strata[trains], _SAMPLE, evenly=False)]
        damped = Damping.of(features := head.standardised(reader.read(rows)))
        spool.transform(lambda features: damped(head.standardised(features)))
        sample, zeros = _block(damped(features), examples.take(rows)), Linear.zeros(len(head.mean), classes)
        with activity("choosing the head's penalty"):
            penalty = choose_penalty(learning, sample, folds[rows], classes)

        # The inverse of the head's own scaling and damping, so that the names say of a picture what they did.
        start = (
            zeros
            if names is None
            else damped.inverse.folded_into(Linear(names / head.scale[:, None], zeros.bias))
        )
        named = NamedHeads(learning, sample, examples.strata[rows], folds[rows], penalty, start)

        unseen = np.flatnonzero(left_out[0] if across_folds else validates)[:_SAMPLE]
        curves = _Curves(
            job,
            sample.take(~np.isin(rows, unseen)),
            _block(damped(head.standardised(reader.read(unseen))), examples.take(unseen)),
            {"penalty": penalty} | ({} if names is None else {"weight_of_names": named.weight()}),
            int(trains.sum()),
        )
        # Each fold's head starts from zeros: any other start would have learnt from that fold.
        model, logits = zeros, list[np.ndarray]()
        for number, inside in enumerate(left_out, 1):
            others = spool.blocks(folds != folds[inside][0])
            with activity(f"solving the head without fold {number} of {len(left_out)}"):
                model = fit(learning, others, zeros, penalty, _FOLD_TOLERANCE, None if logits else curves.add)
            whole = named.added_to(model, without=folds[inside][0])
            logits += [whole.logits(block.features) for block in spool.blocks(inside)()]
        with activity("solving the head"):
            model = fit(
                learning, spool.blocks(trains), model, penalty, after_step=None if logits else curves.add
            )
        with activity("solving the head for warm starts"):
            modest = (
                fit(learning, spool.blocks(~validates), zeros, penalty, _FOLD_TOLERANCE) if logits else model
            )

    model = named.added_to(model)
    if not curves.epochs:  # The features say nothing, so the start is the solution.
        curves.add(model)
    head, without_validation = (head.with_regression(*damped.folded_into(each)) for each in (model, modest))
    if not across_folds:
        return Solution(head, curves.epochs)
    order = np.concatenate([np.flatnonzero(inside) for inside in left_out])
    return Solution(
        head, curves.epochs, HeldOut(examples.take(order), np.vstack(logits), True), without_validation
    )


def _can_be_scored(strata: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Returns whether each picture's fold is left out, and other folds can teach its class."""
    sizes = np.zeros((FOLDS, strata.max() + 1), int)
    np.add.at(sizes, (folds, strata), 1)
    used = math.ceil(FOLDS * _ENOUGH_OUT_OF_FOLD / len(folds))
    return (folds < used) & (sizes.sum(axis=0) > sizes)[folds, strata]


def _block(features: np.ndarray, examples: Examples) -> Block:
    return Block(features, examples.labels, examples.weights)


class _Curves:
    """Records each step of a fit as an epoch."""

    def __init__(self, job: Job, seen: Block, unseen: Block, settings: Json, pictures: int) -> None:
        self._job, self._seen, self._unseen = job, seen, unseen
        self._settings, self._pictures, self._clock = settings, pictures, time.monotonic()
        self.epochs: list[Json] = []

    def add(self, model: Linear) -> None:
        seconds, number = time.monotonic() - self._clock, len(self.epochs) + 1
        seen, unseen = self._scores(model, self._seen), self._scores(model, self._unseen)
        self.epochs.append(
            {"phase": "head", "epoch": number, "step": number}
            | {name: seen[name] for name in ("loss", "accuracy")}
            | {f"validation_{name}": value for name, value in unseen.items()}
            | self._settings
            | {"pictures_per_second": self._pictures / seconds, "seconds": seconds}
        )
        self._clock = time.monotonic()

    def _scores(self, model: Linear, block: Block) -> Json:
        if not len(block.labels):
            return {"loss": None, "accuracy": None}
        learning, logits = task_of(self._job.task).learning, model.logits(block.features)
        loss, _ = learning.crossentropy(block.labels, logits, block.weights)
        return {"loss": loss / len(logits), **learning.measure(self._job, block.labels, logits)}
