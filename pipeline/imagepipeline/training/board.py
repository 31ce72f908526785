"""Writes what TensorBoard shows: curves, a grid of samples, F1 tables and hyperparameters."""

import html
import math
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams import summary_v2 as hparams

from imagepipeline.spec import Job
from imagepipeline.training.scores import class_scores
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Document

FOLDER = "tensorboard"
SAMPLES = 16
_MOST_TABLE_ROWS = 100


class Board:
    def __init__(self, folder: Location, classes: Sequence[str]) -> None:
        self.folder, self._classes = folder, classes
        self._writer = tf.summary.create_file_writer(folder.path, flush_millis=5000)

    def scalars(self, group: str, numbers: Mapping[str, Any], step: int) -> None:
        with self._writer.as_default(step):
            for name, value in numbers.items():
                if isinstance(value, float):
                    tf.summary.scalar(f"{group}/{name}", value)

    def epoch(self, record: Document) -> None:
        self.scalars(record["phase"], record, record["epoch"])

    def class_table(self, record: Document, labels: np.ndarray, logits: np.ndarray) -> None:
        """The weakest classes first."""
        scores = class_scores(labels, logits)
        lines = ["class | pictures | precision | recall | F1", "--- | --: | --: | --: | --:"]
        for at in np.argsort(scores["f1"], kind="stable")[:_MOST_TABLE_ROWS]:
            shares = " | ".join(f"{scores[name][at]:.3f}" for name in ("precision", "recall", "f1"))
            lines.append(f"{_as_text(self._classes[at])} | {scores['pictures'][at]} | {shares}")
        with self._writer.as_default(record["epoch"]):
            tf.summary.text(f"{record['phase']}/validation_f1_by_class", "\n".join(lines))
        self._writer.flush()

    def samples(self, pixels: np.ndarray, labels: np.ndarray) -> None:
        """Pictures as the model gets them, with their classes in reading order."""
        side = math.ceil(math.sqrt(len(pixels)))
        tiles = np.pad(pixels, [(0, -len(pixels) % side), (1, 1), (1, 1), (0, 0)], constant_values=255)
        grid = np.vstack([np.hstack(list(row)) for row in tiles.reshape(-1, side, *tiles.shape[1:])])
        names = ", ".join(_as_text(self._classes[label]) for label in labels)
        with self._writer.as_default(0):
            tf.summary.image("samples", grid.clip(0, 255).astype(np.uint8)[None], description=names)

    def conclude(self, job: Job, scores: Mapping[str, float]) -> None:
        """Puts the settings beside the final scores."""
        sections = job.model_dump(mode="json", include={"image", "model", "train"}, exclude_none=True)
        with self._writer.as_default():
            hparams.hparams(dict(_flattened(sections)))
        self.scalars("final", {f"validation_{name}": value for name, value in scores.items()}, 0)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


@contextmanager
def open_board(checkpoints: Location, classes: Sequence[str]) -> Iterator[Board]:
    """Beside the checkpoints if those are local, since TensorFlow writes nowhere else."""
    with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
        board = Board(checkpoints / FOLDER if checkpoints.is_local else Location.parse(scratch), classes)
        try:
            yield board
        finally:
            board.close()


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, ", ".join(map(str, value)) if isinstance(value, list) else value


def _as_text(name: str) -> str:
    """TensorBoard reads Markdown, and a class's name must stay a name."""
    return html.escape(re.sub(r"([\\`*_\[\]|])", r"\\\1", " ".join(name.split())), quote=False)
