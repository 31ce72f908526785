"""What every process of a training reads from the store, each thing once and only if it needs it."""

from functools import cached_property

import keras

from imagepipeline.hooks import load_hook
from imagepipeline.launch import Task, Topology
from imagepipeline.model.features import feature_cache
from imagepipeline.model.network import load_network
from imagepipeline.training.checkpoints import Checkpoints
from imagepipeline.training.examples import Division, Examples, divide
from imagepipeline.training.pixels import Decoder
from imagepipeline.training.plan import Phase, backbone_key_of, checkpoints_of, phases_of
from imagepipeline.training.sources import Features, Records, Remembered, Source
from imagepipeline.training.staging import Staging
from imagepipeline_data.dataset import Dataset


class Context:
    def __init__(self, task: Task, topology: Topology) -> None:
        self.task, self.topology = task, topology
        self.job, self.store = task.run.job, task.run.store
        self.fold: int | None = task.arguments["fold"]
        self.export = task.run.output("export")
        self.dataset = Dataset.open(task.run.output("preprocess"))
        self.backbone_key = backbone_key_of(task.run)
        """None if the backbone is trainable as exported, and from when a phase has changed it."""
        self.phases = phases_of(self.job, frozen_backbone=self.backbone_key is not None)
        self.staging = Staging(self.dataset.folder)

    @cached_property
    def network(self) -> keras.Model:
        """This process's own copy, as exported. It holds the result of each phase."""
        return load_network(self.export)

    @cached_property
    def division(self) -> Division:
        return divide(self.dataset, self.job.train, self.fold)

    @cached_property
    def decoder(self) -> Decoder:
        """For pictures that are trained on."""
        train = self.job.train
        hook = load_hook(self.job, "train.input", train.input) if train.input else None
        return Decoder(self.dataset.recipe.shape, train.augment, hook)

    def model(self, phase: Phase) -> keras.Model:
        return self.network if phase.on_pictures else self.network.get_layer("head")

    def source(self, phase: Phase, examples: Examples) -> Source:
        if phase.on_pictures or self.backbone_key is None:
            return Records(examples, self.staging)
        width = self.model(phase).inputs[0].shape[-1]
        return Remembered(Features(examples, feature_cache(self.store, self.backbone_key), width))

    def checkpoints(self, phase: Phase) -> Checkpoints:
        return Checkpoints(self.store, checkpoints_of(self.task) / phase.name)
