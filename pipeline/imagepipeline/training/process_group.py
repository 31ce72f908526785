"""Connects the processes of a training on TensorFlow, and gives each phase its engine."""

import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import tensorflow as tf

from imagepipeline.launch.failures import noting_stalls
from imagepipeline.launch.peers import connecting
from imagepipeline.model.network import load_network
from imagepipeline.training.all_reduce import all_reduce_strategy, uses_nccl
from imagepipeline.training.context import Context
from imagepipeline.training.freezing import choose_layers, use_mixed_precision
from imagepipeline.training.loop import deferred_signals
from imagepipeline.training.parameter_servers import (
    Asynchronous,
    Dispatcher,
    Synchronous,
    connect,
    start_server,
)
from imagepipeline.training.peaks import Peaks
from imagepipeline.training.plan import Phase
from imagepipeline.training.step import Engine, Learner, Replicated
from imagepipeline.training.trained import Processes
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.documents import Json, encode_json

_CHIEF_GRACE_SECONDS = 30.0
_POLL_SECONDS = 0.2
_NCCL_ADVICE = (
    " If no step was taken, a firewall may block NCCL's own ports. Put NCCL_DEBUG: INFO in cluster.env to "
    "see, or set cluster.communication to ring."
)


class ProcessGroup:
    """Connects the processes of a training. It must be made before TensorFlow's first operation."""

    def __init__(self, context: Context, devices: Json) -> None:
        self._context, self._own_devices = context, devices
        self.processes, self._peaks = Processes({}, 0), Peaks(context.task, context.topology, devices)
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
        trainers = list(self.processes.devices.values())[self.uses_servers :]
        requested = self._context.job.train.mixed_precision
        chosen = all(each["gpus"] for each in trainers) if requested is None else requested
        return chosen and self._context.phases[-1].on_pictures

    def embed(self) -> None:
        """Embeds this process's share, and learns what the others work with."""
        context = self._context
        task, topology = context.task, context.topology
        self.processes = context.embed(self._own_devices)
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

    def processes_after_training(self) -> Processes:
        on_pictures = self._context.phases[-1].on_pictures
        devices = self._peaks.added_to(self.processes.devices, workers_trained=on_pictures)
        return self.processes._replace(devices=devices)

    def wait_for_chief(self) -> None:
        """Waits for the chief to publish. After a signal it waits for the chief's checkpoint."""
        with deferred_signals(announce=False) as interrupted:
            grace = _CHIEF_GRACE_SECONDS
            while grace > 0 and not self._context.task.output.exists():
                self._peaks.post()  # Under parameter servers, a worker trains while it waits here.
                time.sleep(_POLL_SECONDS)
                grace -= _POLL_SECONDS if interrupted() else 0

    def _waiting(self) -> AbstractContextManager[None]:
        context = self._context
        if self.uses_servers or context.topology.size == 1:
            return nullcontext()
        advice = (
            _NCCL_ADVICE if uses_nccl(context.job, context.topology, len(self._own_devices["gpus"])) else ""
        )
        return noting_stalls(context.task, context.topology.name, context.job.train.stall_seconds, advice)

    def _check_alike(self) -> None:
        counts = {name: len(each["gpus"]) for name, each in self.processes.devices.items()}
        if len(set(counts.values())) > 1:
            seen = ", ".join(f"{name} sees {count}" for name, count in counts.items())
            raise UserError(
                f"all_reduce needs as many GPUs in each process, but {seen}. "
                "Set cluster.chief.gpus and cluster.worker.gpus to one number, or train.device to cpu."
            )
