"""Synchronous training: on one device, on a machine's GPUs, or by all-reduce among workers."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from imagepipeline.launch import Topology
from imagepipeline.training.engine import Seen
from imagepipeline.training.feed import Feed, Load, Part, ahead
from imagepipeline.training.learner import Learner
from imagepipeline.training.pixels import RECORDS, Decoder, part_spec
from imagepipeline.training.sources import Source

_DECODING_THREADS = 2
# Packs can travel while earlier layers are still being worked on, and their buffers are reused.
# TensorFlow 2.22 heeds this on the call alone, and not among the strategy's options.
_IN_PACKS = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=4 << 20)


def all_reduce_strategy(topology: Topology, gpus: int, stall_seconds: float) -> tf.distribute.Strategy:
    """Call before TensorFlow's first operation. It returns once every worker has called it."""
    if topology.size == 1:
        return tf.distribute.MirroredStrategy() if gpus > 1 else tf.distribute.get_strategy()
    cluster = tf.train.ClusterSpec({role: list(topology.addresses[role]) for role in ("chief", "worker")})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        cluster, task_type=topology.role, task_id=topology.index, num_accelerators={"GPU": gpus}
    )
    # A dead peer is noticed by itself. One that is alive and stuck would hang the others for ever.
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=stall_seconds)
    return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)


class Forward:
    """Runs a model over features or records, each replica over its part of a batch."""

    def __init__(self, model: keras.Model, strategy: Any = None, rank: int = 0) -> None:
        self._model, self.strategy = model, strategy or tf.distribute.get_strategy()
        local = len(self.strategy.extended.worker_devices) if strategy else 1
        self.parts, self.mine = self.strategy.num_replicas_in_sync, range(rank * local, (rank + 1) * local)
        shape = model.inputs[0].shape
        self.signature = [part_spec(tf.TensorSpec([None, *shape[1:]]))] * local
        self._decode = decoding(Decoder(shape[1:]) if len(shape) == 4 else None)
        self._outputs = tf.function(self._run, input_signature=[self.signature], autograph=False)

    def spread(self, parts: list[Part]) -> Any:
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: parts[context.replica_id_in_sync_group - self.mine.start]
        )

    def outputs(self, source: Source, batch_size: int) -> np.ndarray:
        outputs = np.empty((len(source.examples), self._model.outputs[0].shape[-1]), np.float32)
        if len(outputs):
            for load in self._decode(Feed(source, batch_size, 0, self.parts, self.mine).one_pass()):
                rows = np.concatenate(load.rows)
                outputs[rows] = self._outputs(load.parts).numpy()[: len(rows)]
        return outputs

    def _run(self, parts: list[Part]) -> tf.Tensor:
        def replica(part: Part) -> tf.Tensor:
            return self._model(part.inputs, training=False)

        return self.strategy.gather(self.strategy.run(replica, (self.spread(parts),)), axis=0)


def decoding(decoder: Decoder | None) -> Callable[[Iterator[Load]], Iterator[Load]]:
    """Decodes loads in the background. Without a decoder they hold features, which are ready."""
    if decoder is None:
        return lambda loads: loads
    decode = tf.function(decoder.decode, input_signature=[RECORDS], autograph=decoder.hook is not None)

    def decoded(load: Load) -> Load:
        return load._replace(parts=[decode(part) for part in load.parts])

    return lambda loads: ahead(decoded, loads, depth=_DECODING_THREADS)


class Replicas:
    def __init__(
        self, learner: Learner, decoder: Decoder | None, strategy: Any = None, rank: int = 0
    ) -> None:
        self.learner, self._forward = learner, Forward(learner.model, strategy, rank)
        self.parts, self.mine = self._forward.parts, self._forward.mine
        self._decode = decoding(decoder)
        signature = [self._forward.signature, tf.TensorSpec([3], tf.float64)]
        self._step = tf.function(self._run, input_signature=signature, autograph=False)

    def prepare(self, loads: Iterator[Load]) -> Iterator[Load]:
        return self._decode(loads)

    def train(
        self, loads: Iterator[Load], rate: Callable[[int], float], interrupted: Callable[[], bool]
    ) -> Iterator[Seen]:
        for load in loads:
            numbers = np.array([load.step, rate(load.step), interrupted()], np.float64)
            logits, loss, stops = self._step(load.parts, numbers)
            rows = np.concatenate(load.rows)
            yield Seen(rows, logits.numpy()[: len(rows)], float(loss), bool(stops))

    def logits(self, source: Source, batch_size: int) -> np.ndarray:
        return self._forward.outputs(source, batch_size)

    def _run(self, parts: list[Part], numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        strategy = self._forward.strategy
        step, rate, stop = tf.unstack(numbers)

        def replica(part: Part) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            lesson, logits = self.learner.learn(part, self.parts)
            stops = tf.cast(stop, tf.float32)  # Summed with the gradients, so all stop after the same step.
            if self.parts > 1:
                lesson, stops = tf.distribute.get_replica_context().all_reduce(
                    "SUM", (lesson, stops), _IN_PACKS
                )
            self.learner.apply(lesson)
            return logits, lesson.loss, stops

        self.learner.begin(tf.cast(step, tf.int32), tf.cast(rate, tf.float32))
        logits, loss, stops = strategy.run(replica, (self._forward.spread(parts),))
        first = strategy.experimental_local_results
        return strategy.gather(logits, axis=0), first(loss)[0], first(stops)[0]
