"""A trained model in the store, as far as it can be known without TensorFlow."""

from __future__ import annotations

import hashlib
import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from imagepipeline.artifacts.novelty import NOVELTY, Novelty
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import IF_ANY, Document, read_table
from imagepipeline_data.storage.outputs import SUMMARY, Output

if TYPE_CHECKING:
    import pyarrow as pa

DESCRIPTION = "classifier.json"
MODEL = "model.keras"
"""From pixels of 0 to 255 to calibrated probabilities."""
HEAD = "head.keras"
"""From cached features to the same probabilities. Only beside a `backbone_key`."""
ONNX = "model.onnx"
"""As `MODEL`, by way of a tensor called `features`, and with `novelty`. Only in a version that converts."""
INT8 = "int8"
"""A folder with the backbone in OpenVINO's format, and its probe. Only beside `quantized_from`."""
TRAINED_ON = "trained_on.parquet"
"""`sha1` and `fingerprint` of every picture that trained or tuned this model or a warm-start ancestor."""


class Description(Document):
    key: str
    classes: tuple[str, ...]
    recipe: Recipe
    temperature: float
    backbone_key: str | None
    weights: str | None = None
    quantized_from: Annotated[str | None, IF_ANY] = None
    has_novelty: bool = False
    task: str = Field("single_label", exclude_if=lambda task: task == "single_label")
    corrections: Annotated[tuple[tuple[float, float], ...] | None, IF_ANY] = None


@dataclass(frozen=True)
class Classifier:
    """The train stage's output is such a folder, and so is every version and every exported one."""

    folder: Location
    key: str
    """The train key. It stays the same when the files are copied into a version."""
    classes: tuple[str, ...]
    recipe: Recipe
    temperature: float
    backbone_key: str | None
    """Names the feature cache that its backbone fills. None if the backbone was trained."""
    weights: str | None = None
    """The key of its weights. Format 1 did not store it: see `weights_key`."""
    quantized_from: str | None = None
    """If it runs in int8, the key of the float32 backbone that `MODEL` and `ONNX` hold."""
    has_novelty: bool = False
    """Those of format 1 have none."""
    task: str = "single_label"
    corrections: tuple[tuple[float, float], ...] | None = None
    """For each of several labels, a factor and an offset for its logit, which follow the temperature."""

    @classmethod
    def open(cls, folder: Location) -> Classifier:
        return cls(folder, **dict(Description.read(folder / DESCRIPTION)))

    @property
    def identity(self) -> str:
        """Names what this model computes. Training twice under one train key need not give one model."""
        if not self.weights:
            return self.key
        return key_of(self.key, self.weights, *([NOVELTY] if self.has_novelty else []))

    @property
    def precision(self) -> str:
        return "int8" if self.quantized_from else "float32"

    @property
    def files(self) -> Output:
        """An exported folder has no summary, so its files are only checked for being well formed."""
        return Output.open(self.folder) if (self.folder / SUMMARY).exists() else Output(self.folder, {}, None)

    def novelty(self) -> Novelty | None:
        return Novelty.read(self.files) if self.has_novelty else None

    def trained_on(self) -> pa.Table:
        return read_table(self.folder / TRAINED_ON, ["sha1", "fingerprint"])

    def weights_key(self) -> str:
        if self.weights:
            return self.weights
        with self.files.local_copy(MODEL) as file:
            return key_of_weights(file, self.classes)

    def describe(self) -> None:
        (self.folder / DESCRIPTION).write_bytes(Description.model_validate(vars(self)).encode())


def key_of_weights(model_file: Path, classes: Sequence[str]) -> str:
    """Goes by the numbers alone, since a .keras file also holds its date and names that Keras made up."""
    import h5py

    digests = []

    def add(_: str, node: object) -> None:
        if isinstance(node, h5py.Dataset):
            digests.append(hashlib.sha256(node[()].tobytes()).hexdigest())

    with zipfile.ZipFile(model_file) as archive:
        stream = io.BytesIO(archive.read("model.weights.h5"))
    with h5py.File(stream) as weights:
        weights.visititems(add)
    return key_of(sorted(digests), classes)
