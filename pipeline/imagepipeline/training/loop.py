"""Runs one phase of training: steps, validation after each epoch, early stopping and checkpoints."""

import itertools
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from imagepipeline.spec import Job
from imagepipeline.tasks import task_of
from imagepipeline.training.batches import Batch, Loader
from imagepipeline.training.checkpoints import Checkpoint, Checkpoints, Progress
from imagepipeline.training.plan import Phase
from imagepipeline.training.readers import Reader
from imagepipeline.training.reporting import Reporter
from imagepipeline.training.step import Engine, StepResult
from imagepipeline.training.trained import PhaseResult, validation_scores
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.documents import Json

_ECHO_SECONDS = 2.0
"""One Ctrl-C can arrive twice, from the terminal and from the launcher."""

log = logging.getLogger(__name__)


class Interrupted(RetriableError):
    """Some process got a signal, and the checkpoint is saved."""


class Loop:
    """Trains one phase. Under all-reduce every worker runs it, and only the chief reports and saves."""

    def __init__(
        self,
        job: Job,
        phase: Phase,
        engine: Engine,
        readers: tuple[Reader, Reader],
        checkpoints: Checkpoints,
        reporter: Reporter | None,
    ) -> None:
        self._job, self._phase, self._engine = job, phase, engine
        self._checkpoints, self._reporter, self._model = checkpoints, reporter, engine.learner.model
        self._train, self._validation = readers
        self._learning = task_of(job.task).learning
        self._loader = Loader(
            self._train, phase.batch_size, job.train.seed, engine.replicas, engine.local_replicas
        )
        self._epoch_steps = self._loader.sampler.steps_per_epoch
        self._total = phase.total_steps(self._epoch_steps)
        self._progress = Progress(seen=[0] * self._model.outputs[0].shape[-1])
        self._best: list[np.ndarray] = []
        self._saved_at = time.monotonic()

    def run(self, interrupted: Callable[[], bool]) -> PhaseResult:
        """Trains from the last checkpoint on, and leaves the model with the weights to keep."""
        resumed_at = self._resume()
        progress, every_epochs = self._progress, self._job.train.checkpoints.every_epochs
        if self._reporter:
            self._reporter.begin(self._phase, self._model, progress, self._total)
        with closing(self._loader.batches(progress.step, self._total)) as unprepared:
            batches = self._engine.prepare(unprepared)
            while not self._is_over():
                self._train_epoch(batches, interrupted)
                self._end_epoch()
                # Other workers and retries go on from a phase's last checkpoint.
                if (
                    self._is_over()
                    or self._is_due()
                    or (every_epochs and not len(progress.epochs) % every_epochs)
                ):
                    self._save()
        if self._best:
            self._model.set_weights(self._best)
        summary = {
            "phase": self._phase.name,
            "epochs": len(progress.epochs),
            "steps": progress.step,
            "batch_size": self._phase.batch_size,
            "kept_epoch": progress.best_epoch if self._best else len(progress.epochs),
            "stopped_early": progress.step < self._total,
            "resumed_at_step": resumed_at,
            "pictures_per_second": progress.epochs[-1]["pictures_per_second"],
            "seconds": sum(each.get("seconds", 0) for each in progress.epochs),
        }
        if self._reporter:
            self._reporter.end(summary)
        return PhaseResult(progress, summary)

    def _resume(self) -> int | None:
        if checkpoint := self._checkpoints.latest():
            self._progress, self._best = checkpoint.progress, checkpoint.best
            self._model.set_weights(checkpoint.weights)
            self._engine.learner.restore_optimizer_state(checkpoint.optimizer_state)
            return self._progress.step
        if self._phase.name == "fine_tune" and self._job.train.keep == "best":
            self._validate(epoch=0)  # Fine-tuning has to beat the model that it starts from.
        return None

    def _is_over(self) -> bool:
        progress, settings = self._progress, self._phase.settings
        epochs = len(progress.epochs)
        if epochs * self._epoch_steps >= self._total:
            return True
        may_stop = epochs >= settings.min_epochs and epochs * self._epoch_steps >= settings.min_steps
        waited = epochs - progress.best_epoch if progress.best_score is not None else 0
        return may_stop and settings.patience is not None and waited >= settings.patience

    def _rate(self, step: int) -> float:
        return self._phase.rate(step, self._total)

    def _train_epoch(self, batches: Iterator[Batch], interrupted: Callable[[], bool]) -> None:
        progress = self._progress
        steps = min((len(progress.epochs) + 1) * self._epoch_steps, self._total) - progress.step
        clock = time.monotonic()
        for result in self._engine.train(itertools.islice(batches, steps), self._rate, interrupted):
            self._count(result, time.monotonic() - clock)
            clock = time.monotonic()
            if result.interrupted:
                self._save()
                raise Interrupted(f"Training was interrupted at step {progress.step}. Run it again to go on.")
            if self._is_due():
                self._save()

    def _count(self, result: StepResult, seconds: float) -> None:
        progress, labels = self._progress, self._train.examples.labels[result.rows]
        if not math.isfinite(result.loss):
            key = "train.fine_tune" if self._phase.name == "fine_tune" else "train"
            overflow = "float16 may have overflowed: set train.mixed_precision to false. If that is not it: "
            raise UserError(
                f"The loss became {result.loss} at step {progress.step + 1}. "
                f"{overflow if self._engine.learner.scales_loss else ''}Lower {key}.learning_rate from "
                f"{self._phase.peak_rate:g}, or set train.optimizer.clip_norm."
            )
        progress.step += 1
        progress.seen = (progress.seen + self._learning.counts(labels, len(progress.seen))).tolist()
        right = int(self._learning.right(labels, result.logits).sum())
        sums = {
            "pictures": len(labels),
            "loss": result.loss * len(labels),
            "right": right,
            "seconds": seconds,
        }
        progress.tally = {name: progress.tally.get(name, 0) + value for name, value in sums.items()}
        if self._reporter:
            self._reporter.step(progress.step, labels, result, self._rate(progress.step - 1), seconds)

    def _end_epoch(self) -> None:
        progress, tally = self._progress, self._progress.tally
        epoch = len(progress.epochs) + 1
        start = time.monotonic()
        scores, logits = self._validate(epoch)
        record = {
            "phase": self._phase.name,
            "epoch": epoch,
            "step": progress.step,
            "loss": tally["loss"] / tally["pictures"],
            "accuracy": tally["right"] / tally["pictures"],
            **{f"validation_{name}": value for name, value in scores.items()},
            "learning_rate": self._rate(progress.step - 1),
            "pictures_per_second": tally["pictures"] / tally["seconds"],
            "seconds": tally["seconds"] + time.monotonic() - start,
        }
        progress.epochs.append(record)
        progress.tally = {}
        if self._reporter:
            self._reporter.epoch(
                record, progress.best_epoch == epoch, self._validation.examples.labels, logits
            )

    def _validate(self, epoch: int) -> tuple[Json, np.ndarray]:
        train, progress, examples = self._job.train, self._progress, self._validation.examples
        logits = self._engine.logits(self._validation, self._phase.validation_batch(self._job))
        if not len(examples):
            return {"loss": None, "accuracy": None}, logits
        scores = validation_scores(self._job, examples, logits)
        score = -scores["loss"] if train.monitor == "loss" else scores[train.monitor]
        if math.isfinite(score) and (progress.best_score is None or score > progress.best_score):
            progress.best_score, progress.best_epoch = score, epoch
            self._best = self._model.get_weights() if train.keep == "best" else []
        return scores, logits

    def _is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._job.train.checkpoints.every_seconds

    def _save(self) -> None:
        if self._reporter:
            weights, optimizer_state = self._model.get_weights(), self._engine.learner.optimizer_state()
            checkpoint = Checkpoint(self._progress, weights, optimizer_state, self._best)
            self._checkpoints.save(checkpoint, self._job.train.checkpoints.keep)
            level = logging.DEBUG if self._is_over() else logging.INFO
            log.log(level, "Saved a checkpoint at step %d", self._progress.step)
        self._saved_at = time.monotonic()


@contextmanager
def deferred_signals(*, announce: bool) -> Iterator[Callable[[], bool]]:
    """Yields a function that tells whether a signal came. It takes effect when the block ends.

    A second signal, a while after the first, takes effect at once.
    """
    first: list[tuple[int, float]] = []

    def note(number: int, _frame: Any) -> None:
        if not first:
            first.append((number, time.monotonic()))
            if announce:
                log.info("Stopping after this step, to save a checkpoint")
        elif time.monotonic() - first[0][1] > _ECHO_SECONDS:
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handled = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    handlers = {number: signal.signal(number, note) for number in handled}
    try:
        yield lambda: bool(first)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if first:
            signal.raise_signal(first[0][0])
