"""Saves and loads a phase's checkpoints. Each is one file, since HDFS takes half a second to close one."""

from __future__ import annotations

import io
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field

import numpy as np

from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import Json, encode_json

_SUFFIX = ".npz"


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
        return f"{self.progress.step:09d}-{len(self.progress.epochs):05d}{_SUFFIX}"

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
        return [entry.name for entry in self.folder.entries() if entry.name.endswith(_SUFFIX)]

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
        while names := self.names():
            with suppress(FileNotFoundError):  # A newer one has just replaced it.
                return _read(self.folder / names[-1])
        return None


def _read(file: Location) -> Checkpoint:
    with np.load(io.BytesIO(file.read_bytes())) as arrays:

        def group(name: str) -> list[np.ndarray]:
            return [arrays[key] for key in arrays.files if key.startswith(f"{name}/")]

        facts = json.loads(arrays["progress"].tobytes())
        del facts["format"]  # A new format comes with a new TRAINER_VERSION, and so with another folder.
        return Checkpoint(Progress(**facts), group("weights"), group("memory"), group("best"))
