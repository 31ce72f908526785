"""Holds what a training process reads from the store. Only `network` and `decoder` import TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Final

import numpy as np

from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.conversions import backbone_key_of, converted_backbone
from imagepipeline.artifacts.exports import export_summary
from imagepipeline.hooks import load_hook
from imagepipeline.launch import LaunchSpec, Topology
from imagepipeline.runtime.features import embed_share
from imagepipeline.runtime.hardware import Hardware
from imagepipeline.runtime.memory import with_peaks
from imagepipeline.runtime.runners import ModelRunner, backbone_runner
from imagepipeline.tasks import task_of
from imagepipeline.training.checkpoints import Checkpoints
from imagepipeline.training.examples import Examples, Splits, training_splits
from imagepipeline.training.plan import Phase, checkpoints_of, phases_of_run, uses_gradient_steps
from imagepipeline.training.readers import (
    CachingReader,
    FeatureReader,
    Reader,
    RecordReader,
    Staging,
    windows_of,
)
from imagepipeline.training.trained import Processes
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.storage.documents import Json
from imagepipeline_data.storage.leases import hold

if TYPE_CHECKING:
    import keras

    from imagepipeline.training.batches import Decoder


class Context:
    def __init__(self, task: LaunchSpec, topology: Topology) -> None:
        self.task, self.topology = task, topology
        self.job, self.store = task.run.job, task.run.store
        self.learning = task_of(self.job.task).learning
        self.fold: int | None = task.arguments["fold"]
        self.export = task.run.output("export")
        self.exported = export_summary(self.export)
        self.dataset = Dataset.open(task.run.output("preprocess"))
        self.backbone_key: Final = backbone_key_of(task.run)
        """Names the features of the backbone as it was exported. It is None if that one is trainable."""
        self.converted: Final = (
            converted_backbone(self.store, self.backbone_key, self.job.model.precision)
            if self.backbone_key
            else None
        )
        self.phases = phases_of_run(task.run)
        self.checkpoints_folder = checkpoints_of(task)
        self.staging = Staging(self.dataset.folder)

    @cached_property
    def network(self) -> keras.Model:
        """Loads this process's own copy of the exported network, which each phase updates."""
        from imagepipeline.model.network import load_network

        return load_network(self.export)

    @cached_property
    def splits(self) -> Splits:
        return training_splits(self.dataset, self.job.train, self.fold, self.learning)

    @cached_property
    def decoder(self) -> Decoder:
        """Returns the decoder for training pictures, which augments them."""
        from imagepipeline.training.batches import Decoder

        train = self.job.train
        hook = load_hook(self.job, "train.input", train.input) if train.input else None
        return Decoder(self.dataset.recipe.shape, train.augment, hook)

    def model(self, phase: Phase) -> keras.Model:
        return self.network if phase.on_pictures else self.network.get_layer("head")

    def reader(self, phase: Phase, examples: Examples) -> Reader:
        if phase.on_pictures or self.backbone_key is None:
            return RecordReader(examples, self.staging)
        cache = feature_cache(self.store, self.backbone_key)
        return CachingReader(FeatureReader(examples, cache, self.exported.feature_width))

    def readers(self, phase: Phase) -> tuple[Reader, Reader]:
        """Returns the readers of what the phase trains on and validates on."""
        validation = self.splits.validation
        if steps := self.job.train.validation.steps:
            validation = validation.first(steps * phase.validation_batch(self.job))
        return self.reader(phase, self.splits.train), self.reader(phase, validation)

    def features(self, examples: Examples) -> Iterator[np.ndarray]:
        """Yields cached features in blocks. The first phase must be one that reads those."""
        return windows_of(self.reader(self.phases[0], examples))

    def checkpoints(self, phase: Phase) -> Checkpoints:
        return Checkpoints(self.store, self.checkpoints_folder / phase.name)

    def is_solved(self, phase: Phase) -> bool:
        """Whether L-BFGS fits the head in this phase, which then takes no gradient steps."""
        if phase.on_pictures or uses_gradient_steps(self.job) or not self.exported.has_new_head:
            return False
        begun = self.checkpoints(phase).latest()
        return not (begun and begun.optimizer_state)  # Format 1 trained every head in steps.

    def embed(self, devices: Json) -> Processes:
        """Fills this process's share of the feature cache, if a phase reads it, and waits for the others."""
        task, topology, key, embedded = self.task, self.topology, self.backbone_key, 0

        def backbone() -> ModelRunner:
            hardware = Hardware.of(self.job, devices)
            return backbone_runner(self.converted, lambda: self.network.get_layer("backbone"), key, hardware)

        with ExitStack() as stack:
            if key and not self.phases[0].on_pictures:
                if self.job.train.folds:  # Folds start together, and would each embed everything.
                    if topology.is_chief:
                        stack.enter_context(hold(self.store, f"features/{key}"))
                    task.gather(topology, "turn", {})
                embedded = embed_share(
                    self.store, backbone, key, self.dataset.recipe, self.splits.sha1s, topology
                )
            payload = {"name": topology.name, "devices": with_peaks(devices), "embedded": embedded}
            payloads = task.gather(topology, "embedded", payload)
        return Processes(
            {each["name"]: each["devices"] for each in payloads}, sum(each["embedded"] for each in payloads)
        )
