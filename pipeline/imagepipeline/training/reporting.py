"""Reports on training as it goes: lines in the log, a bar on a terminal, and TensorBoard."""

from __future__ import annotations

import logging
import math
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING

import numpy as np

from imagepipeline.artifacts.backbones import LayerRow
from imagepipeline.spec import Job
from imagepipeline.tasks import task_of
from imagepipeline.tasks.learning import Learning
from imagepipeline.training.board import Board, open_board
from imagepipeline.training.checkpoints import Progress
from imagepipeline.training.examples import Splits
from imagepipeline.training.plan import Phase
from imagepipeline_data.errors import counted
from imagepipeline_data.progress import Advance, progress
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json

if TYPE_CHECKING:
    import keras

    from imagepipeline.training.step import StepResult

_STEPS_BETWEEN_LINES = 50
_MOST_STEPS_IN_A_LINE = 200
_TITLES = {"head": "Training the head", "model": "Training the model", "fine_tune": "Fine-tuning"}

log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, job: Job, board: Board | None) -> None:
        self._job, self.board, self._learning = job, board, task_of(job.task).learning
        self._recent: deque[tuple[np.ndarray, StepResult, float]] = deque(maxlen=_MOST_STEPS_IN_A_LINE)
        self._bar = ExitStack()
        self._advance: Advance | None = None

    def begin(self, phase: Phase, model: keras.Model, so_far: Progress, total_steps: int) -> None:
        self._phase, self._total, self._has_header = phase, total_steps, False
        self._every = self._job.train.log_every_steps or (_STEPS_BETWEEN_LINES if phase.on_pictures else None)
        self._recent.clear()
        log.info(
            "%s: %s of %s weights, for up to %d steps of %d pictures",
            _TITLES[phase.name],
            f"{_count_weights(model.trainable_variables):,}",
            f"{_count_weights(model.weights):,}",
            total_steps,
            phase.batch_size,
        )
        if so_far.step:
            log.info("Resuming at step %d", so_far.step)
        if self.board:
            for record in so_far.epochs:
                self.board.epoch(record)

    def step(self, step: int, labels: np.ndarray, result: StepResult, rate: float, seconds: float) -> None:
        if not self._every:
            return
        self._recent.append((labels, result, seconds))
        if step % self._every:
            self._show_bar(step)
            return
        labels = np.concatenate([each for each, _, _ in self._recent])
        logits = np.concatenate([each.logits for _, each, _ in self._recent])
        numbers = {
            "loss": float(np.mean([each.loss for _, each, _ in self._recent])),
            **(self._learning.measure(self._job, labels, logits) if len(labels) else {}),
            "learning_rate": rate,
            "pictures_per_second": len(labels) / sum(each for _, _, each in self._recent),
        }
        self._recent.clear()
        self.close()
        log.info("Step %d of %d: %s", step, self._total, format_metrics(numbers))
        self._has_header = False
        if self.board:
            self.board.scalars(f"{self._phase.name}_steps", numbers, step)

    def epoch(self, record: Json, is_best: bool, labels: np.ndarray, logits: np.ndarray) -> None:
        self.close()
        cells = {name.replace("validation_", "val_"): value for name, value in record.items()}
        del cells["phase"]
        level = logging.INFO if self._every else logging.DEBUG  # An epoch on features is over in a blink.
        if not self._has_header:
            log.log(level, "%s", "  ".join(f"{name:>8}" for name in cells))
            self._has_header = True
        row = "  ".join(f"{_number(value):>{max(8, len(name))}}" for name, value in cells.items())
        log.log(level, "%s%s", row, "  best" if is_best else "")
        if self.board:
            self.board.epoch(record)
            self.board.class_table(record, self._class_scores(labels, logits))

    def end(self, summary: Json) -> None:
        epochs = counted(summary["epochs"], "epoch")
        log.info("Trained %s in %.1f s, and kept epoch %d", epochs, summary["seconds"], summary["kept_epoch"])

    def solved(self, records: Sequence[Json], labels: np.ndarray, logits: np.ndarray) -> None:
        last = records[-1]
        log.info("Fitted the head in %d passes, with a penalty of %g", last["epoch"], last["penalty"])
        if self.board:
            for record in records:
                self.board.epoch(record)
            self.board.class_table(last, self._class_scores(labels, logits))

    def close(self) -> None:
        """Takes the bar down, so that a line can be written where it stood."""
        self._bar.close()
        self._advance = None

    def _class_scores(self, labels: np.ndarray, logits: np.ndarray) -> dict[str, np.ndarray]:
        return self._learning.class_scores(labels, self._learning.probabilities(logits))

    def _show_bar(self, step: int) -> None:
        if self._advance:
            self._advance(1)
        elif self._phase.on_pictures and sys.stderr.isatty():
            self._advance = self._bar.enter_context(progress(_TITLES[self._phase.name], self._total, "steps"))
            self._advance(step)


@contextmanager
def reporting(job: Job, checkpoints: Location, classes: Sequence[str]) -> Iterator[Reporter]:
    opened = open_board(checkpoints, classes) if job.train.tensorboard else nullcontext()
    with opened as board, closing(Reporter(job, board)) as reporter:
        yield reporter


def layer_table(layers: Sequence[LayerRow], trained: Sequence[bool]) -> str:
    """Lists the layers that `freeze_layers` counts and `layers` names, and which the last phase trains."""
    lines = [f"{'':>4}  {'layer':<44} {'type':<22} {'weights':>11}  trained"]
    for number, ((name, kind, size), chosen) in enumerate(zip(layers, trained, strict=True), start=1):
        lines.append(f"{number:>4}  {name:<44} {kind:<22} {size:>11,}  {'yes' if chosen else 'no'}")
    return "\n".join(lines) + "\n"


def _count_weights(variables: Sequence[keras.Variable]) -> int:
    return sum(math.prod(variable.shape) for variable in variables)


def format_metrics(numbers: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {_number(value)}" for name, value in numbers.items())


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 1000 or isinstance(value, int) else f"{value:.4g}"


def class_coverage(
    classes: Sequence[str], learning: Learning, splits: Splits, seen: np.ndarray
) -> list[Json]:
    """Counts each class's pictures and how many were trained on, and warns of a class with none."""
    train, validation = (
        learning.counts(split.labels, len(classes)) for split in (splits.train, splits.validation)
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
