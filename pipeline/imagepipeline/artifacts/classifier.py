"""A trained model in the store, as far as it can be known without TensorFlow.

A model on a frozen backbone is a head and the key of a stored backbone. Any other holds all its weights.
"""

from __future__ import annotations

import hashlib
import io
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import numpy as np
from pydantic import Field

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.backbones import backbone_folder
from imagepipeline.artifacts.novelty import NOVELTY, Novelty
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import IF_ANY, Document, read_table, write_table
from imagepipeline_data.storage.outputs import SUMMARY, Output

if TYPE_CHECKING:
    import pyarrow as pa

    from imagepipeline_data.splits.fingerprints import Fingerprints

DESCRIPTION = "classifier.json"
ARCHITECTURE = "model.json"
"""The network from pixels to logits, whose two layers are the models `backbone` and `head`."""
HEAD_WEIGHTS = "head.npz"
"""Only beside a stored backbone."""
MODEL = "model.keras"
"""From pixels of 0 to 255 to calibrated probabilities. Only without a stored backbone."""
BACKBONE_ONNX = "backbone.onnx"
"""From `pixels` to `features`."""
HEAD_ONNX = "head.onnx"
"""From `features` to calibrated `probabilities`."""
ONNX = "model.onnx"
"""Both in one, with `novelty`. Only in an exported folder, and in a version of format 2."""
INT8 = "int8"
"""A folder with the backbone in OpenVINO's format, and its probe."""
TRAINED_ON = "trained_on.parquet"
"""`sha1` and `fingerprint` of every picture that trained or tuned this model or a warm-start ancestor."""
OUT_OF_FOLD = "out_of_fold.parquet"
"""For each picture that a solved head trained on, the prediction of a head that left out its fold."""
WARM_START_HEAD = "warm_start_head.npz"
"""Beside that, the head as it would be without the validation split, on which a warm start validates."""
EXPORTED = "version.json"
"""The summary of an exported folder: what `Version.describe` gives, and each file's checksum."""
FORMER_MODEL_KEY = "former_model_key"
"""In the summary of a version whose `MODEL` `gc` has freed. Warm starts from it stay keyed by that file."""
_LEDGER = b"ledger"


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
    has_linear_head: bool = False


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
    """Names its frozen backbone, and the feature cache that this fills. None if the backbone was trained."""
    weights: str | None = None
    """The key of its weights. Format 1 did not store it: see `weights_key`."""
    quantized_from: str | None = None
    """If it runs in int8, the key of the float32 backbone."""
    has_novelty: bool = False
    """Those of format 1 have none."""
    task: str = "single_label"
    corrections: tuple[tuple[float, float], ...] | None = None
    """For each of several labels, a factor and an offset for its logit, which follow the temperature."""
    has_linear_head: bool = False
    """Whether `HEAD_WEIGHTS` are those of a `LinearHead`, or the kernel and bias of a lone Dense layer."""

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
    def features_key(self) -> str:
        """Names the cache of its features. A trained backbone's is its own, and is filled only on request."""
        return self.backbone_key or key_of(self.identity, "features")

    @property
    def precision(self) -> str:
        return "int8" if self.quantized_from else "float32"

    @property
    def files(self) -> Output:
        return Output.open(self.folder, EXPORTED if (self.folder / EXPORTED).exists() else SUMMARY)

    @property
    def store(self) -> Store | None:
        """The store that holds it. An exported folder has none."""
        return layout.store_of(self.folder, layout.TRAININGS, layout.VERSIONS)

    def stored_backbones(self) -> dict[str, Location]:
        """Returns each form of a stored backbone that it cannot do without, by the form's name."""
        if not ((files := self.files).has(HEAD_WEIGHTS) and (store := self.store)):
            return {}
        key = str(self.backbone_key)
        forms = {"keras": backbone_folder(store, "keras", self.quantized_from or key)}
        if self.quantized_from:
            return forms | {"int8": backbone_folder(store, "int8", key)}
        return forms | ({"onnx": backbone_folder(store, "onnx", key)} if files.has(HEAD_ONNX) else {})

    def novelty(self) -> Novelty | None:
        return Novelty.read(self.files) if self.has_novelty else None

    def out_of_fold(self) -> pa.Table | None:
        """Returns `sha1`, `classes`, `scores` and `novelty`, unless the model was trained in steps."""
        return read_table(self.folder / OUT_OF_FOLD) if self.files.has(OUT_OF_FOLD) else None

    def trained_on(self) -> pa.Table:
        """Its own pictures' fingerprints are in a ledger, and are null if that has been lost."""
        from imagepipeline_data.splits.ledger import with_fingerprints

        pictures, ledger = self._listed()
        return with_fingerprints(pictures, *ledger) if ledger else pictures

    def fingerprinted(self, without: pa.ChunkedArray | None = None) -> tuple[pa.ChunkedArray, Fingerprints]:
        """Returns the `sha1`s of `trained_on`, less some, and their fingerprints, which are read on use."""
        import pyarrow.compute as pc

        from imagepipeline_data.splits.fingerprints import Fingerprints
        from imagepipeline_data.splits.ledger import fingerprints_of

        pictures, ledger = self._listed()
        if without is not None:
            pictures = pictures.filter(pc.invert(pc.is_in(pictures["sha1"], without)))
        if ledger:
            return pictures["sha1"], fingerprints_of(pictures, *ledger)[0]
        return pictures["sha1"], Fingerprints.of(pictures["fingerprint"].drop_null())

    def _listed(self) -> tuple[pa.Table, tuple[Store, str] | None]:
        """Returns what it trained on, and the store and name of the ledger with the other fingerprints."""
        pictures, store = read_table(self.folder / TRAINED_ON, ["sha1", "fingerprint"]), self.store
        name = (pictures.schema.metadata or {}).get(_LEDGER)
        return pictures.replace_schema_metadata(), (store, name.decode()) if name and store else None

    def weights_key(self) -> str:
        if self.weights:
            return self.weights
        with self.files.local_copy(MODEL) as file:
            return key_of_weights(digests_in_model(file), self.classes)

    def describe(self) -> None:
        (self.folder / DESCRIPTION).write_bytes(Description.model_validate(vars(self)).encode())


def write_trained_on(folder: Location, pictures: pa.Table, name: str) -> None:
    """Null fingerprints are left to the ledger of the model with this name."""
    write_table(folder / TRAINED_ON, pictures.replace_schema_metadata({_LEDGER: name}))


def encode_head(weights: Sequence[np.ndarray]) -> bytes:
    np.savez(file := io.BytesIO(), *weights, allow_pickle=False)
    return file.getvalue()


def read_head(files: Output, name: str = HEAD_WEIGHTS) -> list[np.ndarray]:
    """Returns the weights in the order of Keras's `get_weights`."""
    return list(np.load(io.BytesIO(files.read_bytes(name))).values())


def key_of_weights(digests: Iterable[str], classes: Sequence[str]) -> str:
    """Goes by the numbers alone, so it is the same whichever files hold them."""
    return key_of(sorted(digests), classes)


def digest_of(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def digests_in_weights(file: Path | BinaryIO) -> list[str]:
    """Returns the digest of each array in a `.weights.h5` file."""
    import h5py

    digests = []

    def add(_: str, node: object) -> None:
        if isinstance(node, h5py.Dataset):
            digests.append(digest_of(node[()]))

    with h5py.File(file) as weights:
        weights.visititems(add)
    return digests


def digests_in_model(file: Path) -> list[str]:
    with zipfile.ZipFile(file) as archive:
        return digests_in_weights(io.BytesIO(archive.read("model.weights.h5")))
