"""Shows training as it goes: lines in the log, a bar on a terminal, and TensorBoard."""

import logging
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import keras
import numpy as np

from imagepipeline.spec import Job
from imagepipeline.training.board import Board
from imagepipeline.training.checkpoints import Progress
from imagepipeline.training.engine import Seen
from imagepipeline.training.examples import Division
from imagepipeline.training.layers import count_weights
from imagepipeline.training.plan import Phase
from imagepipeline.training.scores import measure
from imagepipeline_data.progress import Advance, progress
from imagepipeline_data.storage.documents import Document

_STEPS_BETWEEN_LINES = 50
_MOST_STEPS_IN_A_LINE = 200
_TITLES = {"head": "Training the head", "model": "Training the model", "fine_tune": "Fine-tuning"}

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, job: Job, board: Board | None) -> None:
        self._job, self._board = job, board
        self._recent: deque[tuple[np.ndarray, Seen, float]] = deque(maxlen=_MOST_STEPS_IN_A_LINE)
        self._bar = ExitStack()
        self._advance: Advance | None = None

    def begin(self, phase: Phase, model: keras.Model, so_far: Progress, total_steps: int) -> None:
        self._phase, self._total, self._has_header = phase, total_steps, False
        self._every = self._job.train.log_every_steps or (_STEPS_BETWEEN_LINES if phase.on_pictures else None)
        self._recent.clear()
        log.info(
            "%s: %s of %s weights, for up to %d steps of %d pictures",
            _TITLES[phase.name],
            f"{count_weights(model.trainable_variables):,}",
            f"{count_weights(model.weights):,}",
            total_steps,
            phase.batch_size,
        )
        if so_far.step:
            log.info("Resuming at step %d", so_far.step)
        if self._board:
            for record in so_far.epochs:
                self._board.epoch(record)

    def step(self, step: int, labels: np.ndarray, seen: Seen, rate: float, seconds: float) -> None:
        if not self._every:
            return
        self._recent.append((labels, seen, seconds))
        if step % self._every:
            self._show_bar(step)
            return
        labels = np.concatenate([each for each, _, _ in self._recent])
        logits = np.concatenate([each.logits for _, each, _ in self._recent])
        numbers = {
            "loss": float(np.mean([each.loss for _, each, _ in self._recent])),
            **(measure(self._job, labels, logits) if len(labels) else {}),
            "learning_rate": rate,
            "pictures_per_second": len(labels) / sum(each for _, _, each in self._recent),
        }
        self._recent.clear()
        self.close()
        log.info("Step %d of %d: %s", step, self._total, in_words(numbers))
        self._has_header = False
        if self._board:
            self._board.scalars(f"{self._phase.name}_steps", numbers, step)

    def epoch(self, record: Document, is_best: bool, labels: np.ndarray, logits: np.ndarray) -> None:
        self.close()
        cells = {name.replace("validation_", "val_"): value for name, value in record.items()}
        del cells["phase"]
        if not self._has_header:
            log.info("%s", "  ".join(f"{name:>8}" for name in cells))
            self._has_header = True
        row = "  ".join(f"{_number(value):>{max(8, len(name))}}" for name, value in cells.items())
        log.info("%s%s", row, "  best" if is_best else "")
        if self._board:
            self._board.epoch(record)
            self._board.class_table(record, labels, logits)

    def close(self) -> None:
        """Takes the bar down, so that a line can be written where it stood."""
        self._bar.close()
        self._advance = None

    def _show_bar(self, step: int) -> None:
        if self._advance:
            self._advance(1)
        elif self._phase.on_pictures and sys.stderr.isatty():
            self._advance = self._bar.enter_context(progress(_TITLES[self._phase.name], self._total, "steps"))
            self._advance(step)


def in_words(numbers: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {_number(value)}" for name, value in numbers.items())


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 1000 or isinstance(value, int) else f"{value:.4g}"


def class_coverage(classes: Sequence[str], division: Division, seen: np.ndarray) -> list[Document]:
    """How many pictures each class has, and how many it was shown. Says so when a class went without."""
    train, validation = (
        np.bincount(split.labels, minlength=len(classes)) for split in (division.train, division.validation)
    )
    log.info(
        "Trained on %d of %d classes, which have %d to %d training pictures each",
        np.count_nonzero(seen),
        len(classes),
        train.min(),
        train.max(),
    )
    for counts, lack in ((seen, "was trained on"), (validation, "was validated on")):
        if missed := [name for name, count in zip(classes, counts, strict=True) if not count]:
            log.warning("No picture of these classes %s: %s", lack, ", ".join(missed))
    return [
        {"class": name, "train": int(train[at]), "validation": int(validation[at]), "seen": int(seen[at])}
        for at, name in enumerate(classes)
    ]
