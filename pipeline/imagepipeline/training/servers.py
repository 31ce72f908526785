"""Training through parameter servers, asynchronously or in step with hot spares.

The chief reads the records and hands them out, still encoded: they are small beside the weights that a
worker fetches anyway. So workers hold no state, and the loss of one loses no pictures.
"""

import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from imagepipeline.launch import Topology
from imagepipeline.training.engine import Seen
from imagepipeline.training.feed import Load, Part
from imagepipeline.training.learner import Learner, Lesson
from imagepipeline.training.pixels import RECORDS, Decoder
from imagepipeline.training.replicas import Forward
from imagepipeline.training.sources import Source
from imagepipeline_data.errors import RetriableError

_STEP, _NUMBER = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)


def _cluster(topology: Topology) -> tf.train.ClusterSpec:
    return tf.train.ClusterSpec({role: list(topology.addresses[role]) for role in ("chief", "worker", "ps")})


def start_server(topology: Topology) -> tf.distribute.Server:
    """What a worker or a parameter server does: it runs whatever the chief sends."""
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=tf.config.threading.get_intra_op_parallelism_threads(),
        inter_op_parallelism_threads=tf.config.threading.get_inter_op_parallelism_threads(),
        device_count={"GPU": len(tf.config.get_visible_devices("GPU"))},
    )
    return tf.distribute.Server(_cluster(topology), topology.role, topology.index, "grpc", config)


def connect(topology: Topology) -> tf.distribute.coordinator.ClusterCoordinator:
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        _cluster(topology), task_type="chief", task_id=0, rpc_layer="grpc", num_accelerators={"GPU": 0}
    )
    return tf.distribute.coordinator.ClusterCoordinator(tf.distribute.ParameterServerStrategy(resolver))


class Dispatcher:
    """Runs functions on whichever worker is free, and returns results as they come."""

    def __init__(self, coordinator: Any, workers: int, stall_seconds: float) -> None:
        self.workers, self.in_flight = workers, 0
        self._coordinator, self._stall_seconds = coordinator, stall_seconds
        self._results: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()

    def send(self, tag: Any, function: Any, *arguments: Any) -> None:
        # TensorFlow 2.22 would convert arrays on the worker, holding the GIL for as long as that is frozen.
        remote = self._coordinator.schedule(function, tf.nest.map_structure(tf.constant, arguments))
        self.in_flight += 1
        # A RemoteValue can only be waited for, and that of a frozen worker never arrives.
        threading.Thread(target=self._fetch, args=(tag, remote), daemon=True).start()

    def receive(self) -> tuple[Any, Any]:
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

    def _fetch(self, tag: Any, remote: Any) -> None:
        try:
            self._results.put((tag, remote.fetch()))
        except Exception as error:  # noqa: BLE001  (`receive` raises it in the thread that trains)
            self._results.put((tag, error))


class _Coordinated:
    def __init__(self, learner: Learner, decoder: Decoder, dispatcher: Dispatcher, twin: keras.Model) -> None:
        self.learner, self._decoder, self._dispatcher = learner, decoder, dispatcher
        self._twin, self._forward = twin, Forward(twin)

    def prepare(self, loads: Iterator[Load]) -> Iterator[Load]:
        return loads

    def logits(self, source: Source, batch_size: int) -> np.ndarray:
        """On the chief's own copy of the model, since a frozen worker would never return its share."""
        self._twin.set_weights(self.learner.model.get_weights())
        return self._forward.outputs(source, batch_size)


class Asynchronous(_Coordinated):
    """Each worker updates the weights as soon as it has a gradient."""

    parts, mine = 1, range(1)

    def __init__(self, learner: Learner, decoder: Decoder, dispatcher: Dispatcher, twin: keras.Model) -> None:
        super().__init__(learner, decoder, dispatcher, twin)
        self._step = tf.function(self._run, input_signature=[RECORDS, _STEP, _NUMBER], autograph=False)

    def train(
        self, loads: Iterator[Load], rate: Callable[[int], float], interrupted: Callable[[], bool]
    ) -> Iterator[Seen]:
        dispatcher = self._dispatcher
        while True:
            while dispatcher.in_flight < dispatcher.workers and (load := next(loads, None)):
                numbers = np.int32(load.step), np.float32(rate(load.step))
                dispatcher.send(load.rows[0], self._step, load.parts[0], *numbers)
            if not dispatcher.in_flight:
                return
            rows, (logits, loss) = dispatcher.receive()
            yield Seen(rows, logits, float(loss), interrupted())

    def _run(self, part: Part, step: tf.Tensor, rate: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lesson, logits = self.learner.learn(self._decoder.decode(part), 1)
        self.learner.begin(step, rate)
        tf.distribute.get_strategy().run(self.learner.apply, (lesson,))
        return logits, lesson.loss


class Synchronous(_Coordinated):
    """Each step applies the mean of the first parts to come back, and drops those of the spares."""

    def __init__(
        self, learner: Learner, decoder: Decoder, dispatcher: Dispatcher, twin: keras.Model, spares: int
    ) -> None:
        super().__init__(learner, decoder, dispatcher, twin)
        self.parts, self.mine = dispatcher.workers, range(dispatcher.workers)
        self._needed = self.parts - spares
        self._learn = tf.function(self._run, input_signature=[RECORDS], autograph=False)
        self._apply = tf.function(self._update, autograph=False)

    def train(
        self, loads: Iterator[Load], rate: Callable[[int], float], interrupted: Callable[[], bool]
    ) -> Iterator[Seen]:
        for load in loads:
            results = self._first_results(load)
            lessons = [lesson for lesson, _ in results.values()]
            total = tf.nest.map_structure(lambda *each: sum(each) * (self.parts / self._needed), *lessons)
            numbers = np.int32(load.step), np.float32(rate(load.step))
            self._apply(*tf.nest.map_structure(tf.constant, (total, *numbers)))
            rows = np.concatenate([load.rows[at] for at in results])
            logits = np.concatenate([logits[: len(load.rows[at])] for at, (_, logits) in results.items()])
            yield Seen(rows, logits, float(total.loss), interrupted())

    def _first_results(self, load: Load) -> dict[int, tuple[Lesson, np.ndarray]]:
        # The turn rotates: while a worker is stuck, the last part is never sent.
        unsent = [(load.step + at) % self.parts for at in range(self.parts)]
        results: dict[int, tuple[Lesson, np.ndarray]] = {}
        while len(results) < self._needed:
            while unsent and self._dispatcher.in_flight < self.parts:
                at = unsent.pop()
                self._dispatcher.send((load, at), self._learn, load.parts[at])
            (origin, at), result = self._dispatcher.receive()
            if origin is load:  # Otherwise it is a straggler's, made from weights that have since changed.
                results[at] = result
        return dict(sorted(results.items()))

    def _run(self, part: Part) -> tuple[Lesson, tf.Tensor]:
        return self.learner.learn(self._decoder.decode(part), self.parts)

    def _update(self, lesson: Lesson, step: tf.Tensor, rate: tf.Tensor) -> None:
        self.learner.begin(step, rate)
        self.learner.apply(lesson)
