"""Finds the files that `model.warm_start` points at, without TensorFlow."""

import json
import logging
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field

from imagepipeline.artifacts.classifier import (
    DESCRIPTION,
    EXPORTED,
    FORMER_MODEL_KEY,
    MODEL,
    TRAINED_ON,
    Classifier,
)
from imagepipeline.artifacts.exports import key_of_files
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run, is_run
from imagepipeline.spec.model import WarmStartSettings
from imagepipeline_data.errors import UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged

KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_CHECKPOINT_PART = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """Where a warm start takes its weights."""

    path: Location
    """A Keras file, or what the names of a TensorFlow checkpoint's files start with."""
    classifier: Classifier | None = None
    """Set if the model is one of ours."""
    names: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> list[Location]:
        if self.path.name.endswith(KERAS_SUFFIXES):
            return [self.path]
        parts = (f"{self.path.name}.index", f"{self.path.name}.data-")
        folder = self.path.parent
        return [folder / entry.name for entry in folder.entries() if entry.name.startswith(parts)]

    @property
    def key(self) -> str:
        if self.classifier and self.classifier.stored_backbones():
            former = self.classifier.files.summary.get(FORMER_MODEL_KEY)
            return key_of(former or self.classifier.weights, self.names)
        if self.classifier:
            self.classifier.files.check(MODEL)
        return key_of(key_of_files(self.files), self.names)


def find_origin(settings: WarmStartSettings, store: Store) -> Origin:
    names = _read_names(Location.parse(settings.names)) if settings.names else {}
    if settings.model:
        classifier = Registry(store, settings.model).version(settings.version).classifier
        return Origin(classifier.folder / MODEL, classifier, names)
    path = Location.parse(str(settings.path))
    if is_run(path):
        path = Run.open(path.uri).output("train")
    if folder := _classifier_at(path):
        if (folder / EXPORTED).exists() and not (folder / TRAINED_ON).exists():
            raise UserError(
                f"model.warm_start: {folder} does not list the pictures that it has seen, which the gate "
                "must leave out. Export it again with --with-records."
            )
        if (folder / EXPORTED).exists() and not (folder / MODEL).exists():
            raise UserError(f"model.warm_start: {folder} has no {MODEL}. Start from the version by its name.")
        return Origin(folder / MODEL, Classifier.open(folder), names)
    if path.name.endswith(KERAS_SUFFIXES) and path.exists():
        if path.name == MODEL and (path.parent / EXPORTED).exists():
            log.warning(
                "%s was exported without %s, so its classes and the pictures that it has seen are unknown. "
                "Export it again.",
                path,
                DESCRIPTION,
            )
        return Origin(path, names=names)
    return Origin(_checkpoint_at(path), names=names)


def has_plain_ancestor(settings: WarmStartSettings | None, store: Store) -> bool:
    """Whether this warm start, or one before it, is from a file that does not list the pictures it saw."""
    with suppress(Damaged):  # A lost ancestor is as unknown as a file.
        while settings:
            if settings.model:
                registry = Registry(store, settings.model)
                settings = registry.version_in(registry.history(), settings.version).job.model.warm_start
            elif is_run(path := Location.parse(str(settings.path))):
                settings = Run.open(path.uri).job.model.warm_start
            else:
                return _classifier_at(path) is None
        return False
    return True


def _classifier_at(path: Location) -> Location | None:
    folders = (path, path.parent) if path.name == MODEL else (path,)
    return next((each for each in folders if _is_folder(each) and (each / DESCRIPTION).exists()), None)


def _is_folder(path: Location) -> bool:
    return bool((entry := path.stat()) and entry.is_folder)


def _checkpoint_at(path: Location) -> Location:
    if _is_folder(path):
        candidates = [path / "variables/variables", path / "variables", *_latest_checkpoint(path)]
    else:
        candidates = [path.parent / _CHECKPOINT_PART.sub("", path.name)]
    for prefix in candidates:
        if (prefix.parent / f"{prefix.name}.index").exists():
            return prefix
    problem = "holds no weights that can be read" if path.exists() else "does not exist"
    raise UserError(
        f"model.warm_start: {path} {problem}. Give a .keras or .h5 file, a TensorFlow checkpoint or its "
        "folder, a SavedModel, or a run."
    )


def _latest_checkpoint(folder: Location) -> list[Location]:
    """Lists checkpoints newest first: by the folder's `checkpoint` file, and then by step."""
    state = (folder / "checkpoint").read_bytes().decode() if (folder / "checkpoint").exists() else ""
    named = [posixpath.basename(path) for path in re.findall(r'^model_checkpoint_path: "(.*)"', state, re.M)]
    found = [entry.name.removesuffix(".index") for entry in folder.entries() if entry.name.endswith(".index")]
    found.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)], reverse=True)
    return [folder / name for name in named + found]


def _read_names(file: Location) -> dict[str, str]:
    try:
        names = json.loads(file.read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError) as error:
        raise UserError(f"model.warm_start.names: {file} cannot be read as JSON: {error}") from None
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise UserError(
            f'model.warm_start.names: {file} must map names to names, as in {{"dense/kernel": "fc/weights"}}.'
        )
    return names
