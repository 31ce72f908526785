"""A training: its keys, and what it leaves beside the classifier, or in its place for a fold."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts import keyed, layout
from imagepipeline.artifacts.conversions import backbone_key_of
from imagepipeline.artifacts.datasets import in_blocks
from imagepipeline.artifacts.metrics import FoldScores
from imagepipeline.artifacts.old_formats import format_1_keys_of, format_1_training_key
from imagepipeline.artifacts.runs import Run
from imagepipeline.hooks import code_key
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.keys import key_of, key_of_rows
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import IF_ANY, Document, Json, read_json

if TYPE_CHECKING:
    from imagepipeline.artifacts.versions import Version

HISTORY = "history.json"
LAYERS = "layers.txt"
HELD_OUT_PREDICTIONS = "predictions.parquet"

TRAINER_VERSION = 2
"""Raise this when the same settings would train another model, or old checkpoints no longer fit."""

_LEARNT_FROM = ["sha1", "label", "split", "weight"]
_IS_NO_TEST = pc.field("split") != "test"


class TrainingFacts(Document):
    phases: list[Json]
    validation: dict[str, float]
    temperature: float
    strategy: str
    mixed_precision: bool
    devices: dict[str, Json]
    folder: str

    @property
    def undid_fine_tuning(self) -> bool:
        return self.phases[-1]["phase"] == "fine_tune" and self.phases[-1]["kept_epoch"] == 0

    @property
    def kept_epoch(self) -> int:
        """The epoch whose weights the model has, counted across phases."""
        *earlier, last = self.phases[:-1] if self.undid_fine_tuning else self.phases
        return sum(phase["epochs"] for phase in earlier) + last["kept_epoch"]


class TrainingSummary(Document):
    training: Annotated[TrainingFacts | None, IF_ANY] = None
    fold: Annotated[FoldScores | None, IF_ANY] = None
    embedded: int


def epochs_of(training: Location) -> list[Json]:
    return read_json(training / HISTORY)["epochs"]


@dataclass(frozen=True)
class TrainingKeys:
    """A training's keys. None counts the all-reduce workers, so a retry may resume on more or fewer."""

    run: Run
    batch_sizes: list[int]
    """One for each phase."""
    on_pictures: bool
    uses_names: bool = False

    @cached_property
    def inputs(self) -> str:
        """Stands for the pictures that are learnt from, and the settings. A rollback bars this key.

        So it leaves out what must not lift the bar: rejects, file names, credits, settings at their
        default, `fresh_start` and the trainer's version.
        """
        return self._inputs_with(self._pictures)

    def _inputs_with(self, pictures: str) -> str:
        settings = keyed.listed(self.run.job.train, keyed.TRAIN, with_defaults=False)
        return key_of(pictures, sorted(self._dataset.classes), self._export.name, settings, *self._setup)

    def output(self, fold: int | None = None) -> str:
        """Names the training's output and its checkpoints. What format 1 began or finished keeps its name."""
        old, store = self.format_1(fold), self.run.store
        if any(store.has(kind.at(store, old)) for kind in (layout.TRAININGS, layout.CHECKPOINTS)):
            return old
        train = self.run.job.train
        return key_of(
            TRAINER_VERSION,
            self.inputs,
            *self._features,
            self.run.folder.name if train.fresh_start else None,
            None if fold is None else (fold, train.folds),
        )

    @cached_property
    def _features(self) -> tuple[str | None, ...]:
        """The order of the pictures and of the classes, and what the pictures pass through."""
        columns = ["sha1", "class_index", "duplicate_group"]
        order = _learnt_from(self._dataset.manifest([*columns, "split", "unscored"]), columns)
        classes = [] if labelling_of(self.run.job.task).is_exclusive else self._dataset.classes
        return key_of_rows(in_blocks(order)), backbone_key_of(self.run), *classes

    def format_1(self, fold: int | None = None) -> str:
        train = self.run.job.train
        fresh = self.run.folder.name if train.fresh_start else None
        return format_1_training_key(
            train,
            self._dataset.key,
            self._export.name,
            self._setup,
            fresh,
            None if fold is None else (fold, train.folds),
        )

    def has_inputs_of(self, version: Version, inputs: str | None) -> bool:
        """Whether a version had the same pictures and settings. One of format 1 recorded no `inputs`.

        A validation picture that has since been found to have a relative in train makes no difference.
        """
        if inputs == self.inputs:
            return True
        then, now = version.manifest([*_LEARNT_FROM, "unscored"]), self._dataset.manifest(_LEARNT_FROM)
        if _key_of_rows(then.filter(_IS_NO_TEST)) != _key_of_rows(now.filter(_IS_NO_TEST)):
            return False
        if inputs:
            return inputs == self._inputs_with(_key_of_pictures(then))
        keys = format_1_keys_of(version, self.run.job.train, self._export.name, self._setup)
        return version.classifier.key in keys

    @cached_property
    def _setup(self) -> tuple[object, ...]:
        job = self.run.job
        return (
            self.batch_sizes,
            (job.cluster.strategy, job.cluster.spares) if self.on_pictures else None,
            code_key(job, job.train.hooks.values()) if job.train.hooks else None,
            *(["int8"] if job.model.precision == "int8" else []),
            *(["corrected"] if self._dataset.summary.corrected else []),
            *([job.captions(sorted(self._dataset.classes))] if self.uses_names else []),
        )

    @cached_property
    def _dataset(self) -> Dataset:
        return Dataset.open(self.run.output("preprocess"))

    @cached_property
    def _export(self) -> Location:
        return self.run.output("export")

    @cached_property
    def _pictures(self) -> str:
        return _key_of_pictures(self._dataset.manifest([*_LEARNT_FROM, "unscored"]))


def _learnt_from(manifest: pa.Table, columns: list[str]) -> pa.Table:
    return manifest.filter(_IS_NO_TEST & pc.field("unscored").is_null()).select(columns)


def _key_of_pictures(manifest: pa.Table) -> str:
    return _key_of_rows(_learnt_from(manifest, _LEARNT_FROM))


def _key_of_rows(pictures: pa.Table) -> str:
    return key_of_rows(in_blocks(pictures.select(_LEARNT_FROM), by=_LEARNT_FROM))
