"""Holds what a training process reads from the store, and its place among the other processes."""

import time
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from typing import Any, Final

import keras
import tensorflow as tf

from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.conversions import backbone_key_of, converted_backbone
from imagepipeline.hooks import load_hook
from imagepipeline.launch import LaunchSpec, Topology
from imagepipeline.launch.failures import noting_stalls
from imagepipeline.launch.peers import connecting
from imagepipeline.model.network import load_network
from imagepipeline.runtime.features import embed_share
from imagepipeline.runtime.passes import Hardware, Pass, backbone_pass
from imagepipeline.tasks import task_of
from imagepipeline.training.batches import Decoder
from imagepipeline.training.checkpoints import Checkpoints
from imagepipeline.training.examples import Examples, Splits, training_splits
from imagepipeline.training.freezing import choose_layers, use_mixed_precision
from imagepipeline.training.loop import deferred_signals
from imagepipeline.training.parameter_servers import (
    Asynchronous,
    Dispatcher,
    Synchronous,
    connect,
    start_server,
)
from imagepipeline.training.plan import Phase, checkpoints_of, phases_of_run
from imagepipeline.training.readers import CachingReader, FeatureReader, Reader, RecordReader, Staging
from imagepipeline.training.step import Engine, Learner, Replicated, all_reduce_strategy
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.documents import Json, encode_json
from imagepipeline_data.storage.leases import hold

_CHIEF_GRACE_SECONDS = 30.0
_POLL_SECONDS = 0.2


class Context:
    def __init__(self, task: LaunchSpec, topology: Topology) -> None:
        self.task, self.topology = task, topology
        self.job, self.store = task.run.job, task.run.store
        self.learning = task_of(self.job.task).learning
        self.fold: int | None = task.arguments["fold"]
        self.export = task.run.output("export")
        self.dataset = Dataset.open(task.run.output("preprocess"))
        self.backbone_key: Final = backbone_key_of(task.run)
        """Names the features of the backbone as it was exported. It is None if that one is trainable."""
        self.converted: Final = converted_backbone(task.run)
        self.phases = phases_of_run(task.run)
        self.staging = Staging(self.dataset.folder)

    @cached_property
    def network(self) -> keras.Model:
        """Loads this process's own copy of the exported network, which each phase updates."""
        return load_network(self.export)

    @cached_property
    def splits(self) -> Splits:
        return training_splits(self.dataset, self.job.train, self.fold, self.learning)

    @cached_property
    def decoder(self) -> Decoder:
        """Returns the decoder for training pictures, which augments them."""
        train = self.job.train
        hook = load_hook(self.job, "train.input", train.input) if train.input else None
        return Decoder(self.dataset.recipe.shape, train.augment, hook)

    def model(self, phase: Phase) -> keras.Model:
        return self.network if phase.on_pictures else self.network.get_layer("head")

    def reader(self, phase: Phase, examples: Examples) -> Reader:
        if phase.on_pictures or self.backbone_key is None:
            return RecordReader(examples, self.staging)
        width = self.model(phase).inputs[0].shape[-1]
        return CachingReader(FeatureReader(examples, feature_cache(self.store, self.backbone_key), width))

    def checkpoints(self, phase: Phase) -> Checkpoints:
        return Checkpoints(self.store, checkpoints_of(self.task) / phase.name)


class ProcessGroup:
    """Connects the processes of a training. It must be made before TensorFlow's first operation."""

    def __init__(self, context: Context, devices: Json) -> None:
        self._context, self._own_devices = context, devices
        self.devices: dict[str, Json] = {}
        self.embedded = 0
        job, topology = context.job, context.topology
        self.uses_servers = context.phases[-1].on_pictures and job.cluster.strategy != "all_reduce"
        self._strategy: Any = None
        if not context.phases[-1].on_pictures:
            return
        with connecting(context.task, topology, ("chief", "worker", "ps")):
            if not self.uses_servers:
                self._strategy = all_reduce_strategy(job, topology, len(devices["gpus"]))
            elif topology.is_chief:
                self._strategy = connect(topology, job.cluster.spares)
                self._dispatcher = Dispatcher(topology.size - 1, job.train.stall_seconds)
            else:
                self._server = start_server(topology)

    @property
    def mixed_precision(self) -> bool:
        trainers = list(self.devices.values())[self.uses_servers :]
        requested = self._context.job.train.mixed_precision
        chosen = all(each["gpus"] for each in trainers) if requested is None else requested
        return chosen and self._context.phases[-1].on_pictures

    def embed(self) -> None:
        """Fills this process's share of the feature cache, if a phase reads it, and waits for the others."""
        context, embedded = self._context, 0
        task, topology = context.task, context.topology
        with ExitStack() as stack:
            if context.backbone_key and not context.phases[0].on_pictures:
                if context.job.train.folds:  # Folds start together, and would each embed everything.
                    if topology.is_chief:
                        stack.enter_context(hold(context.store, f"features/{context.backbone_key}"))
                    task.gather(topology, "turn", {})
                embedded = embed_share(
                    context.store,
                    self._backbone,
                    context.backbone_key,
                    context.dataset.recipe,
                    context.splits.sha1s,
                    topology,
                )
            payload = {"name": topology.name, "devices": self._own_devices, "embedded": embedded}
            payloads = task.gather(topology, "embedded", payload)
        self.devices = {payload["name"]: payload["devices"] for payload in payloads}
        self.embedded = sum(payload["embedded"] for payload in payloads)
        if self.uses_servers and topology.is_chief:
            context.store.write_once(task.expendable_marker, encode_json({}))
        elif self._strategy is not None:
            self._check_alike()

    def engine(self, phase: Phase) -> Engine:
        context = self._context
        job, mixed = context.job, self.mixed_precision
        if not phase.on_pictures:
            return Replicated(Learner(context.model(phase), job, hooked=False, scale_loss=False), None)
        with self._strategy.scope(), self._waiting():  # Each new variable is broadcast.
            model = load_network(context.export)
            if phase.is_last:
                choose_layers(model, job.train)
            if mixed:
                use_mixed_precision(model)
            learner = Learner(model, job, hooked=True, scale_loss=mixed)
        model.set_weights(context.network.get_weights())
        if not self.uses_servers:
            strategy = None if self._strategy is tf.distribute.get_strategy() else self._strategy
            return Replicated(learner, context.decoder, strategy, context.topology.rank or 0, self._waiting)
        common = (learner, context.decoder, self._dispatcher, context.network)
        if job.cluster.strategy == "parameter_server":
            return Asynchronous(*common)
        return Synchronous(*common, job.cluster.spares)

    def wait_for_chief(self) -> None:
        """Waits for the chief to publish. After a signal it waits for the chief's checkpoint."""
        with deferred_signals(announce=False) as interrupted:
            grace = _CHIEF_GRACE_SECONDS
            while grace > 0 and not self._context.task.output.exists():
                time.sleep(_POLL_SECONDS)
                grace -= _POLL_SECONDS if interrupted() else 0

    def _waiting(self) -> AbstractContextManager[None]:
        context = self._context
        if self.uses_servers or context.topology.size == 1:
            return nullcontext()
        return noting_stalls(context.task, context.topology.name, context.job.train.stall_seconds)

    def _backbone(self) -> Pass:
        context = self._context
        hardware = Hardware(bool(self._own_devices["gpus"]), context.job.train.threads.intra_op)
        return backbone_pass(
            context.converted,
            lambda: context.network.get_layer("backbone"),
            str(context.backbone_key),
            hardware,
        )

    def _check_alike(self) -> None:
        counts = {name: len(each["gpus"]) for name, each in self.devices.items()}
        if len(set(counts.values())) > 1:
            seen = ", ".join(f"{name} sees {count}" for name, count in counts.items())
            raise UserError(
                f"all_reduce needs as many GPUs in each process, but {seen}. "
                "Set cluster.chief.gpus and cluster.worker.gpus to one number, or train.device to cpu."
            )
