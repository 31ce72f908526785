"""Trains through parameter servers, asynchronously or synchronously with hot spares.

The chief reads the records and hands them out, still encoded: they are small beside the weights that a
worker fetches anyway. So workers hold no state, and the loss of one loses no pictures.
"""

import logging
import os
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, executor

from imagepipeline.launch import Topology
from imagepipeline.training.batches import RECORDS, Batch, Decoder, ReplicaBatch
from imagepipeline.training.readers import Reader
from imagepipeline.training.step import Learner, ReplicatedForward, StepResult, Update
from imagepipeline_data.errors import RetriableError

_CHIEF = "/job:chief/replica:0/task:0/device:CPU:0"
_STEP, _NUMBER = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)

log = logging.getLogger(__name__)


def _cluster(topology: Topology) -> tf.train.ClusterSpec:
    return tf.train.ClusterSpec({role: list(topology.addresses[role]) for role in ("chief", "worker", "ps")})


def start_server(topology: Topology) -> tf.distribute.Server:
    """Starts a worker or a parameter server, which then runs whatever the chief sends."""
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=tf.config.threading.get_intra_op_parallelism_threads(),
        inter_op_parallelism_threads=tf.config.threading.get_inter_op_parallelism_threads(),
        device_count={"GPU": len(tf.config.get_visible_devices("GPU"))},
    )
    return tf.distribute.Server(_cluster(topology), topology.role, topology.index, "grpc", config)


def connect(topology: Topology, spares: int) -> tf.distribute.Strategy:
    """Returns once every server is up. Variables made in the strategy's scope live on parameter servers."""
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        _cluster(topology), task_type="chief", task_id=0, rpc_layer="grpc", num_accelerators={"GPU": 0}
    )
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    if spares:
        # TensorFlow 2.22 sends every function that the chief traces to every worker, and the strategy has
        # just made it wait for each answer. A frozen worker would hang the chief's own validation.
        os.environ["TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE"] = "True"
    return strategy


class Dispatcher:
    """Sends jobs to workers, with a thread for each. When a worker fails, another takes its job."""

    def __init__(self, workers: int, stall_seconds: float) -> None:
        self.workers, self.in_flight = workers, 0
        self._stall_seconds, self._working = stall_seconds, set(range(workers))
        self._jobs: queue.SimpleQueue[tuple[Any, Any, Any]] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        for index in range(workers):
            threading.Thread(target=self._serve, args=(index,), daemon=True).start()

    @property
    def has_room(self) -> bool:
        return self.in_flight < max(1, len(self._working))

    def send(self, tag: Any, function: Any, *arguments: Any) -> None:
        self.in_flight += 1
        self._jobs.put((tag, function, arguments))

    def receive(self) -> tuple[Any, Any]:
        """Returns the tag and the arrays of the next result to come back."""
        try:
            tag, result = self._results.get(timeout=self._stall_seconds)
        except queue.Empty:
            raise RetriableError(
                f"No worker has answered for {self._stall_seconds:g} s (train.stall_seconds). Try again."
            ) from None
        self.in_flight -= 1
        if isinstance(result, Exception):
            raise result
        return tag, result

    def _serve(self, index: int) -> None:
        # Threads share one executor unless told otherwise, and with it one worker's errors and waits.
        own = executor.new_executor(enable_async=False, enable_streaming_enqueue=False)
        while True:
            tag, function, arguments = job = self._jobs.get()
            try:
                with context.executor_scope(own):
                    result = _run_on(index, function, arguments)
                self._results.put((tag, result))
            except Exception as error:  # noqa: BLE001  (a dead worker shows as any of several errors)
                self._working.remove(index)
                if self._working:
                    log.warning("worker-%d gets no more work after a %s", index, type(error).__name__)
                    self._jobs.put(job)
                else:  # Then the job was at fault, or the parameter server.
                    self._results.put((tag, error))
                return


def _run_on(index: int, function: Any, arguments: Any) -> Any:
    # Left as arrays they would be converted on the worker, with the GIL held for as long as it is frozen.
    with tf.device(_CHIEF):
        tensors = tf.nest.map_structure(tf.constant, arguments)
    with tf.device(f"/job:worker/replica:0/task:{index}"):
        outputs = function(*tensors)
    with tf.device(_CHIEF):
        return tf.nest.map_structure(lambda output: tf.identity(output).numpy(), outputs)


class _Coordinated:
    def __init__(
        self, learner: Learner, decoder: Decoder, dispatcher: Dispatcher, local_model: keras.Model
    ) -> None:
        self.learner, self._decoder, self._dispatcher = learner, decoder, dispatcher
        self._local_model, self._forward = local_model, ReplicatedForward(local_model)

    def prepare(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return batches

    def logits(self, reader: Reader, batch_size: int) -> np.ndarray:
        """Computes logits on the chief's own copy of the model, since a frozen worker would never answer."""
        self._local_model.set_weights(self.learner.model.get_weights())
        return self._forward.outputs(reader, batch_size)


class Asynchronous(_Coordinated):
    """Each worker updates the weights as soon as it has a gradient."""

    replicas, local_replicas = 1, range(1)

    def __init__(
        self, learner: Learner, decoder: Decoder, dispatcher: Dispatcher, local_model: keras.Model
    ) -> None:
        super().__init__(learner, decoder, dispatcher, local_model)
        self._step = tf.function(self._run, autograph=False).get_concrete_function(RECORDS, _STEP, _NUMBER)

    def train(
        self, batches: Iterator[Batch], rate: Callable[[int], float], interrupted: Callable[[], bool]
    ) -> Iterator[StepResult]:
        dispatcher = self._dispatcher
        while True:
            while dispatcher.has_room and (batch := next(batches, None)):
                numbers = np.int32(batch.step), np.float32(rate(batch.step))
                dispatcher.send(batch.rows[0], self._step, batch.per_replica[0], *numbers)
            if not dispatcher.in_flight:
                return
            rows, (logits, loss) = dispatcher.receive()
            yield StepResult(rows, logits, float(loss), interrupted())

    def _run(
        self, replica_batch: ReplicaBatch, step: tf.Tensor, rate: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        update, logits = self.learner.compute_update(self._decoder.decode(replica_batch), 1)
        self.learner.begin(step, rate)
        self.learner.apply(update)
        return logits, update.loss


class Synchronous(_Coordinated):
    """Each step applies the mean of the first parts to come back, and drops those of the spares."""

    def __init__(
        self,
        learner: Learner,
        decoder: Decoder,
        dispatcher: Dispatcher,
        local_model: keras.Model,
        spares: int,
    ) -> None:
        super().__init__(learner, decoder, dispatcher, local_model)
        self.replicas, self.local_replicas = dispatcher.workers, range(dispatcher.workers)
        self._needed = self.replicas - spares
        self._compute_update = tf.function(self._run, autograph=False).get_concrete_function(RECORDS)
        self._apply = tf.function(self._update, autograph=False)

    def train(
        self, batches: Iterator[Batch], rate: Callable[[int], float], interrupted: Callable[[], bool]
    ) -> Iterator[StepResult]:
        for batch in batches:
            results = self._first_results(batch)
            updates = [update for update, _ in results.values()]
            total = tf.nest.map_structure(lambda *each: sum(each) * (self.replicas / self._needed), *updates)
            numbers = np.int32(batch.step), np.float32(rate(batch.step))
            self._apply(*tf.nest.map_structure(tf.constant, (total, *numbers)))
            rows = np.concatenate([batch.rows[at] for at in results])
            logits = np.concatenate([logits[: len(batch.rows[at])] for at, (_, logits) in results.items()])
            yield StepResult(rows, logits, float(total.loss), interrupted())

    def _first_results(self, batch: Batch) -> dict[int, tuple[Update, np.ndarray]]:
        # The turn rotates: while a worker is stuck, the last part is never sent.
        unsent = [(batch.step + at) % self.replicas for at in range(self.replicas)]
        results: dict[int, tuple[Update, np.ndarray]] = {}
        while len(results) < self._needed:
            while unsent and self._dispatcher.has_room:
                at = unsent.pop()
                self._dispatcher.send((batch, at), self._compute_update, batch.per_replica[at])
            (origin, at), result = self._dispatcher.receive()
            if origin is batch:  # Otherwise it is a straggler's, made from weights that have since changed.
                results[at] = result
        return dict(sorted(results.items()))

    def _run(self, replica_batch: ReplicaBatch) -> tuple[Update, tf.Tensor]:
        return self.learner.compute_update(self._decoder.decode(replica_batch), self.replicas)

    def _update(self, update: Update, step: tf.Tensor, rate: tf.Tensor) -> None:
        self.learner.begin(step, rate)
        self.learner.apply(update)
