"""Connects parameter servers, workers and the chief, and hands work to whichever worker is free.

TensorFlow 2.22's ClusterCoordinator does not do here: it cannot wait for the first of several results, and
a worker that dies while its inputs are on their way fails the whole training.
"""

import logging
import os
import queue
import threading
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, executor

from imagepipeline.launch import Topology
from imagepipeline_data.errors import RetriableError

_CHIEF = "/job:chief/replica:0/task:0/device:CPU:0"

log = logging.getLogger(__name__)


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
    """One thread for each worker. A worker that fails gets no more work, and another takes its job."""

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
        """The next result to come back, as arrays, with its tag."""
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
