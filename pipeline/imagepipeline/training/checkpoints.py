"""Saves and loads a phase's checkpoints. Each is one file, since HDFS takes half a second to close one."""

from __future__ import annotations

import io
import zipfile
from dataclasses import asdict, dataclass, field

import numpy as np

from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged, read_stored
from imagepipeline_data.storage.documents import Json, decode_json, encode_json
from imagepipeline_data.storage.outputs import ARCHIVE_ERRORS

SUFFIX = ".npz"


@dataclass
class Progress:
    """Records how far a phase has come. With the seed, the step also says what the next batch is."""

    seen: list[int]
    """Counts the pictures of each class that have been trained on, repeats included."""
    step: int = 0
    epochs: list[Json] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float | None = None
    """A higher score is better, so a loss is negated."""
    tally: dict[str, float] = field(default_factory=dict)
    """Holds the running sums of the current epoch."""


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    weights: list[np.ndarray]
    optimizer_state: list[np.ndarray]
    """Holds the optimizer's variables, in a fixed order. The file calls them `memory`."""
    best: list[np.ndarray]
    """Holds the weights of the best epoch. It is empty unless `train.keep` is `best`."""

    @property
    def name(self) -> str:
        return f"{self.progress.step:09d}-{len(self.progress.epochs):05d}{SUFFIX}"

    @property
    def kept(self) -> list[np.ndarray]:
        """Returns the weights that the phase keeps if it ends at this checkpoint."""
        return self.best or self.weights


@dataclass(frozen=True)
class Checkpoints:
    store: Store
    folder: Location

    def names(self) -> list[str]:
        """Returns the checkpoints' file names, oldest first."""
        return [entry.name for entry in self.store.entries_in(self.folder) if entry.name.endswith(SUFFIX)]

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        groups = {
            "weights": checkpoint.weights,
            "memory": checkpoint.optimizer_state,
            "best": checkpoint.best,
        }
        arrays = {f"{group}/{at}": each for group, values in groups.items() for at, each in enumerate(values)}
        arrays["progress"] = np.frombuffer(encode_json(asdict(checkpoint.progress)), np.uint8)
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **arrays)
        self.store.write_once(self.folder / checkpoint.name, file.getvalue())
        for name in self.names()[:-keep]:
            (self.folder / name).remove()

    def latest(self) -> Checkpoint | None:
        """Returns the newest checkpoint that is whole. Damaged ones are set aside."""
        while names := self.names():
            if checkpoint := self.store.read_or_set_aside(self.folder / names[-1], read_checkpoint):
                return checkpoint
        return None


def read_checkpoint(file: Location) -> Checkpoint:
    stream = io.BytesIO(read_stored(file))
    try:
        if zipfile.ZipFile(stream).testzip():  # An .npz file is a zip file, with a CRC for each array.
            raise Damaged.of(file)
        stream.seek(0)
        with np.load(stream) as arrays:
            weights, memory, best = (
                [arrays[key] for key in arrays.files if key.startswith(f"{group}/")]
                for group in ("weights", "memory", "best")
            )
            progress = Progress(**decode_json(arrays["progress"].tobytes(), file))
    except ARCHIVE_ERRORS:
        raise Damaged.of(file, "it is cut short or has been changed") from None
    return Checkpoint(progress, weights, memory, best)


def remove_older_checkpoints(training: Location) -> None:
    """Leaves each phase's newest."""
    paths = sorted(path for path, _ in training.walk() if path.endswith(SUFFIX))
    newest = {path.partition("/")[0]: path for path in paths}
    for path in set(paths) - set(newest.values()):
        (training / path).remove()
