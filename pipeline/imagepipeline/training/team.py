"""Joins a training's processes under the job's strategy, and builds the engine for each phase."""

import time
from contextlib import ExitStack
from typing import Any

import tensorflow as tf

from imagepipeline.model.features import embed_share
from imagepipeline.model.network import load_network
from imagepipeline.training import servers
from imagepipeline.training.context import Context
from imagepipeline.training.dispatcher import Dispatcher, connect, start_server
from imagepipeline.training.engine import Engine
from imagepipeline.training.interruption import deferred_signals
from imagepipeline.training.layers import choose_layers, use_mixed_precision
from imagepipeline.training.learner import Learner
from imagepipeline.training.plan import Phase
from imagepipeline.training.replicas import Replicas, all_reduce_strategy
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.documents import Document, encode_json
from imagepipeline_data.storage.leases import hold

_CHIEF_GRACE_SECONDS = 30.0
_POLL_SECONDS = 0.2


class Team:
    """Make it before TensorFlow's first operation. Where only the head trains, it needs no network."""

    def __init__(self, context: Context, devices: Document) -> None:
        self._context, self._own_devices = context, devices
        self.devices: dict[str, Document] = {}
        self.embedded = 0
        job, topology = context.job, context.topology
        self.uses_servers = context.phases[-1].on_pictures and job.cluster.strategy != "all_reduce"
        self._strategy: Any = None
        if self.uses_servers and topology.is_chief:
            self._strategy = connect(topology, job.cluster.spares)
            self._dispatcher = Dispatcher(topology.size - 1, job.train.stall_seconds)
        elif self.uses_servers:
            self._server = start_server(topology)
        elif context.phases[-1].on_pictures:
            self._strategy = all_reduce_strategy(topology, len(devices["gpus"]), job.train.stall_seconds)

    @property
    def mixed_precision(self) -> bool:
        trainers = list(self.devices.values())[self.uses_servers :]
        wish = self._context.job.train.mixed_precision
        chosen = all(each["gpus"] for each in trainers) if wish is None else wish
        return chosen and self._context.phases[-1].on_pictures

    def embed(self) -> None:
        """The chief and the workers fill the feature cache, if a phase reads it, and meet."""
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
                    lambda: context.network.get_layer("backbone"),
                    context.backbone_key,
                    context.dataset.recipe,
                    context.division.sha1s,
                    topology,
                )
            word = {"name": topology.name, "devices": self._own_devices, "embedded": embedded}
            words = task.gather(topology, "embedded", word)
        self.devices = {word["name"]: word["devices"] for word in words}
        self.embedded = sum(word["embedded"] for word in words)
        if self.uses_servers and topology.is_chief:
            context.store.write_once(task.expendable_marker, encode_json({}))
        elif self._strategy is not None:
            self._check_alike()

    def engine(self, phase: Phase) -> Engine:
        context = self._context
        job, mixed = context.job, self.mixed_precision
        if not phase.on_pictures:
            return Replicas(Learner(context.model(phase), job, hooked=False, scale_loss=False), None)
        with self._strategy.scope():
            model = load_network(context.export)
            if phase.is_last:
                choose_layers(model, job.train)
            if mixed:
                use_mixed_precision(model)
            learner = Learner(model, job, hooked=True, scale_loss=mixed)
        model.set_weights(context.network.get_weights())
        if not self.uses_servers:
            strategy = None if self._strategy is tf.distribute.get_strategy() else self._strategy
            return Replicas(learner, context.decoder, strategy, context.topology.rank or 0)
        common = (learner, context.decoder, self._dispatcher, context.network)
        if job.cluster.strategy == "parameter_server":
            return servers.Asynchronous(*common)
        return servers.Synchronous(*common, job.cluster.spares)

    def stay(self) -> None:
        """Waits for the chief to publish. After a signal it waits for the chief's checkpoint."""
        with deferred_signals(announce=False) as interrupted:
            grace = _CHIEF_GRACE_SECONDS
            while grace > 0 and not self._context.task.output.exists():
                time.sleep(_POLL_SECONDS)
                grace -= _POLL_SECONDS if interrupted() else 0

    def _check_alike(self) -> None:
        counts = {name: len(each["gpus"]) for name, each in self.devices.items()}
        if len(set(counts.values())) > 1:
            seen = ", ".join(f"{name} sees {count}" for name, count in counts.items())
            raise UserError(
                f"all_reduce needs as many GPUs in each process, but {seen}. "
                "Give cluster.chief and cluster.worker the same gpus, or set train.device to cpu."
            )
