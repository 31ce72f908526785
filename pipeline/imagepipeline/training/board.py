"""Writes TensorBoard's event files. Its own writer would import TensorFlow."""

import html
import io
import math
import re
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.image.metadata import create_summary_metadata
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from imagepipeline_data.records import frame
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Json

TENSORBOARD = "tensorboard"
SAMPLES = 16
_MOST_TABLE_ROWS = 100


class Board:
    def __init__(self, folder: Location, events: BinaryIO, classes: Sequence[str]) -> None:
        self.folder, self._events, self._classes = folder, events, classes
        self._write(file_version="brain.Event:2")

    def scalars(self, group: str, numbers: Mapping[str, Any], step: int) -> None:
        for name, value in numbers.items():
            if isinstance(value, float):
                self._write(step=step, summary=scalar_pb(f"{group}/{name}", value))

    def epoch(self, record: Json) -> None:
        self.scalars(record["phase"], record, record["epoch"])

    def class_table(self, record: Json, scores: Mapping[str, np.ndarray]) -> None:
        """Writes each class's validation scores, with the weakest first."""
        lines = ["class | pictures | precision | recall | F1", "--- | --: | --: | --: | --:"]
        for at in np.argsort(scores["f1"], kind="stable")[:_MOST_TABLE_ROWS]:
            shares = " | ".join(f"{scores[name][at]:.3f}" for name in ("precision", "recall", "f1"))
            lines.append(f"{_as_text(self._classes[at])} | {scores['pictures'][at]} | {shares}")
        table = text_pb(f"{record['phase']}/validation_f1_by_class", "\n".join(lines))
        self._write(step=record["epoch"], summary=table)

    def samples(self, pixels: np.ndarray, labels: Sequence[str]) -> None:
        """Shows pictures as the model gets them, with their classes in reading order."""
        side = math.ceil(math.sqrt(len(pixels)))
        tiles = np.pad(pixels, [(0, -len(pixels) % side), (1, 1), (1, 1), (0, 0)], constant_values=255)
        grid = np.vstack([np.hstack(list(row)) for row in tiles.reshape(-1, side, *tiles.shape[1:])])
        picture = Image.fromarray(grid.clip(0, 255).astype(np.uint8).squeeze())
        picture.save(file := io.BytesIO(), "JPEG", quality=75)
        tensor = make_tensor_proto([b"%d" % picture.width, b"%d" % picture.height, file.getvalue()])
        metadata = create_summary_metadata(None, ", ".join(map(_as_text, labels)))
        self._write(summary=Summary(value=[Summary.Value(tag="samples", tensor=tensor, metadata=metadata)]))

    def conclude(self, trial_id: str, settings: Json, scores: Mapping[str, float]) -> None:
        """Puts the settings beside the final scores. TensorBoard averages trainings that share an id."""
        self._write(summary=hparams_pb(dict(_flattened(settings)), trial_id))
        self.scalars("final", {f"validation_{name}": value for name, value in scores.items()}, 0)

    def _write(self, **fields: Any) -> None:
        self._events.write(frame(Event(wall_time=time.time(), **fields).SerializeToString()))
        self._events.flush()


@contextmanager
def open_board(checkpoints: Location, classes: Sequence[str]) -> Iterator[Board]:
    """Opens TensorBoard's log: beside the checkpoints if those are local, or else in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
        folder = checkpoints / TENSORBOARD if checkpoints.is_local else Location.parse(scratch)
        with (folder / f"events.out.tfevents.{time.time():.0f}.{uuid.uuid4().hex[:8]}").create() as events:
            yield Board(folder, events, classes)


def _flattened(settings: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value not in (None, []):
            yield prefix + name, ", ".join(map(str, value)) if isinstance(value, list) else value


def _as_text(name: str) -> str:
    """Escapes a class's name, since TensorBoard reads Markdown."""
    return html.escape(re.sub(r"([\\`*_\[\]|])", r"\\\1", " ".join(name.split())), quote=False)
