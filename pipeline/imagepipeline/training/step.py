"""One training step: computes gradients, sums them among the replicas and applies them.

`Learner` holds the two halves of a step, and an `Engine` puts them together under one strategy. The step is
written out because `Model.fit` fails under both of TensorFlow's multi-worker strategies in Keras 3.15.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np
import tensorflow as tf

from imagepipeline.hooks import load_hook
from imagepipeline.spec import Job
from imagepipeline.spec.train import OPTIMIZERS, OptimizerSettings
from imagepipeline.tasks import task_of
from imagepipeline.tasks.learning import Loss
from imagepipeline.training.batches import Batch, Decoder, Loader, ReplicaBatch, batch_spec, decoding
from imagepipeline.training.readers import Reader
from imagepipeline_data.errors import UserError
from imagepipeline_data.internals import require_internals

_FIRST_LOSS_SCALE = 2.0**12
_LOSS_SCALE_GROWTH = 2 ** (1 / 1000)
# Packs can travel while earlier layers are still being worked on, and their buffers are reused.
# TensorFlow 2.22 heeds this on the call alone, and not among the strategy's options.
_IN_PACKS = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=4 << 20)

Waiting = Callable[[], AbstractContextManager[None]]
"""Surrounds each call that waits for other processes."""


class Update(NamedTuple):
    """Holds one replica's gradients. The replicas' updates add up to that of the whole batch."""

    gradients: list[Any]
    statistics: dict[int, Any]
    """New values of weights that the forward pass sets, such as BatchNorm's, by place in `model.weights`."""
    loss: Any


def optimizer_class(settings: OptimizerSettings) -> type[keras.Optimizer]:
    return getattr(keras.optimizers, OPTIMIZERS[settings.name][0])


def _new_optimizer(settings: OptimizerSettings) -> keras.Optimizer:
    try:
        return optimizer_class(settings)(**settings.arguments, **settings.other)
    except (TypeError, ValueError) as error:
        raise UserError(f"train.optimizer: Keras's {settings.name} refuses its arguments. {error}") from None


class Learner:
    """Computes and applies updates. It must be made in the scope of the strategy that holds the model."""

    def __init__(self, model: keras.Model, job: Job, *, hooked: bool, scale_loss: bool) -> None:
        train, learning = job.train, task_of(job.task).learning
        self.model, self._loss, self._clip_norm = model, learning.loss(job), train.optimizer.clip_norm
        self._target_shape = learning.target_shape(model.outputs[0].shape[-1])
        self._step = load_hook(job, "train.step", train.step) if hooked and train.step else plain_step
        self._trained = model.trainable_variables
        if not self._trained:
            raise UserError(
                "Every layer of the model is frozen. Unfreeze one, or name it under train.layers."
            )
        self._optimizer = _new_optimizer(train.optimizer)
        self._optimizer.build(self._trained)
        # Keras 3.15 would clip and then reduce. We reduce first, so it must not reduce again.
        require_internals("Keras", self._optimizer, "_all_reduce_sum_gradients")
        self._optimizer._all_reduce_sum_gradients = list
        self._loss_scale = tf.Variable(_FIRST_LOSS_SCALE, trainable=False) if scale_loss else None

    def compute_update(self, replica_batch: ReplicaBatch, replicas: int) -> tuple[Update, tf.Tensor]:
        """Returns the update and the logits, and changes no variable."""
        scale = 1.0 if self._loss_scale is None else tf.convert_to_tensor(self._loss_scale)
        targets = tf.ensure_shape(replica_batch.labels, self._target_shape)

        def objective(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
            # In a stateless scope, Keras 3.15's `model.losses` fails on weights that the scope does not hold.
            decays = [variable.regularizer(variable) for variable in self._trained if variable.regularizer]
            penalty = sum(tf.cast(each, tf.float32) for each in (*decays, *scope.losses))
            return (self._weighted_loss(labels, logits, replica_batch) + penalty / replicas) * scale

        # The scope catches BatchNorm's updates, which would drift apart if each replica kept its own.
        with keras.StatelessScope(self._seed_states(replica_batch), collect_losses=True) as scope:
            logits, gradients = self._step(self.model, replica_batch.inputs, targets, objective)
        gradients = [
            tf.zeros(variable.shape) if gradient is None else tf.convert_to_tensor(gradient) / scale
            for variable, gradient in zip(self._trained, gradients, strict=True)
        ]
        values = enumerate(scope.get_current_value(weight) for weight in self.model.weights)
        statistics = {at: value / replicas for at, value in values if value is not None}
        loss = self._weighted_loss(targets, logits, replica_batch)
        return Update(gradients, statistics, loss), logits

    def begin(self, step: tf.Tensor, rate: tf.Tensor) -> None:
        """Sets the optimizer's step and learning rate. Call it before `apply`, outside `strategy.run`.

        Under parameter servers the optimizer's own count loses updates, so it is told the step.
        """
        self._optimizer.iterations.assign(step)
        self._optimizer.learning_rate.assign(rate)

    def apply(self, update: Any, strategy: Any = None) -> None:
        """Applies an update. Given a strategy, call it outside `strategy.run` with every replica's copy.

        A step whose float16 gradients overflowed is skipped whole. Zeros would still let momentum and
        weight decay move the weights.
        """

        def step() -> None:
            strategy.run(self._apply, (update,)) if strategy else self._apply(update)

        if self._loss_scale is None:
            step()
            return
        first = strategy.experimental_local_results(update)[0] if strategy else update
        finite = tf.math.is_finite(tf.linalg.global_norm(first.gradients))
        tf.cond(finite, step, lambda: None)
        self._loss_scale.assign(self._loss_scale * tf.where(finite, _LOSS_SCALE_GROWTH, 0.5))

    @property
    def scales_loss(self) -> bool:
        return self._loss_scale is not None

    def _apply(self, update: Update) -> None:
        gradients = update.gradients
        if self._clip_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, self._clip_norm)
        self._optimizer.apply(gradients, self._trained)
        for at, value in update.statistics.items():
            self.model.weights[at].assign(value)

    def optimizer_state(self) -> list[np.ndarray]:
        """Returns the optimizer's variables in a fixed order, for a checkpoint."""
        return [variable.numpy() for variable in self._optimizer_variables()]

    def restore_optimizer_state(self, optimizer_state: list[np.ndarray]) -> None:
        # The loss scale comes last, and is absent if a retry moved between a CPU and a GPU.
        for variable, value in zip(self._optimizer_variables(), optimizer_state, strict=False):
            variable.assign(value)

    def _optimizer_variables(self) -> list[Any]:
        return [*self._optimizer.variables, *([] if self._loss_scale is None else [self._loss_scale])]

    def _weighted_loss(self, labels: tf.Tensor, logits: tf.Tensor, replica_batch: ReplicaBatch) -> tf.Tensor:
        losses = self._loss(labels, logits)
        if losses.shape.rank != len(self._target_shape):
            each = " and ".join(["each picture", "each label"][: len(self._target_shape)])
            raise UserError(f"train.loss gave shape {losses.shape}. It must give one loss for {each}.")
        return tf.reduce_sum(losses * tf.ensure_shape(replica_batch.weights, self._target_shape))

    def _seed_states(self, replica_batch: ReplicaBatch) -> list[tuple[keras.Variable, tf.Tensor]]:
        """Seeds random layers from the batch, so masks differ between replicas and repeat after a resume."""
        weights = {id(weight) for weight in self.model.weights}
        states = [variable for variable in self.model.variables if id(variable) not in weights]
        if not states:
            return []
        seed = tf.random.fold_in(replica_batch.seeds[0], 2)
        draws = tf.random.stateless_uniform([len(states), 2], seed, 0, 2**30, tf.int32)
        return [(state, tf.cast(draws[at], state.dtype)) for at, state in enumerate(states)]


def plain_step(
    model: keras.Model, inputs: tf.Tensor, labels: tf.Tensor, objective: Loss
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Returns the logits and the gradients. A job replaces this function with `train.step`."""
    with tf.GradientTape() as tape:
        logits = model(inputs, training=True)
        loss = objective(labels, logits)
    return logits, tape.gradient(loss, model.trainable_variables)


class StepResult(NamedTuple):
    """Describes a finished step. Every all-reduce worker gets the same values, and so decides the same."""

    rows: np.ndarray
    logits: np.ndarray
    loss: float
    interrupted: bool


class Engine(Protocol):
    learner: Learner
    replicas: int
    """A batch is divided among this many replicas."""
    local_replicas: range
    """This process reads the shares of these replicas."""

    def prepare(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Decodes batches ahead of their steps, where this process is the one to decode them."""

    def train(
        self, batches: Iterator[Batch], rate: Callable[[int], float], interrupted: Callable[[], bool]
    ) -> Iterator[StepResult]:
        """Takes one step for each prepared batch."""

    def logits(self, reader: Reader, batch_size: int) -> np.ndarray:
        """Returns the logits of every example, in order."""


class ReplicatedForward:
    """Runs a model over features or records, each replica over its part of a batch."""

    def __init__(
        self, model: keras.Model, strategy: Any = None, rank: int = 0, waiting: Waiting = nullcontext
    ) -> None:
        self.waiting = waiting
        self._model, self.strategy = model, strategy or tf.distribute.get_strategy()
        local = len(self.strategy.extended.worker_devices) if strategy else 1
        self.replicas = self.strategy.num_replicas_in_sync
        self.local_replicas = range(rank * local, (rank + 1) * local)
        shape = model.inputs[0].shape
        self.signature = [batch_spec(tf.TensorSpec([None, *shape[1:]]))] * local
        self._decode = decoding(Decoder(shape[1:]) if len(shape) == 4 else None)
        self._outputs = tf.function(self._run, input_signature=[self.signature], autograph=False)

    def spread(self, per_replica: list[ReplicaBatch]) -> Any:
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: per_replica[context.replica_id_in_sync_group - self.local_replicas.start]
        )

    def outputs(self, reader: Reader, batch_size: int) -> np.ndarray:
        outputs = np.empty((len(reader.examples), self._model.outputs[0].shape[-1]), np.float32)
        if len(outputs):
            loader = Loader(reader, batch_size, 0, self.replicas, self.local_replicas)
            for batch in self._decode(loader.one_pass()):
                rows = np.concatenate(batch.rows)
                with self.waiting():
                    outputs[rows] = self._outputs(batch.per_replica).numpy()[: len(rows)]
        return outputs

    def _run(self, per_replica: list[ReplicaBatch]) -> tf.Tensor:
        def replica(replica_batch: ReplicaBatch) -> tf.Tensor:
            return self._model(replica_batch.inputs, training=False)

        return self.strategy.gather(self.strategy.run(replica, (self.spread(per_replica),)), axis=0)


class Replicated:
    """Trains on one device, or on several that all-reduce their gradients."""

    def __init__(
        self,
        learner: Learner,
        decoder: Decoder | None,
        strategy: Any = None,
        rank: int = 0,
        waiting: Waiting = nullcontext,
    ) -> None:
        self.learner, self._forward = learner, ReplicatedForward(learner.model, strategy, rank, waiting)
        self.replicas, self.local_replicas = self._forward.replicas, self._forward.local_replicas
        self._decode = decoding(decoder)
        signature = [self._forward.signature, tf.TensorSpec([3], tf.float64)]
        self._step = tf.function(self._run, input_signature=signature, autograph=False)

    def prepare(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return self._decode(batches)

    def train(
        self, batches: Iterator[Batch], rate: Callable[[int], float], interrupted: Callable[[], bool]
    ) -> Iterator[StepResult]:
        for batch in batches:
            numbers = np.array([batch.step, rate(batch.step), interrupted()], np.float64)
            rows = np.concatenate(batch.rows)
            with self._forward.waiting():
                logits, loss, stops = self._step(batch.per_replica, numbers)
                result = StepResult(rows, logits.numpy()[: len(rows)], float(loss), bool(stops))
            yield result

    def logits(self, reader: Reader, batch_size: int) -> np.ndarray:
        return self._forward.outputs(reader, batch_size)

    def _run(
        self, per_replica: list[ReplicaBatch], numbers: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        strategy = self._forward.strategy
        step, rate, stop = tf.unstack(numbers)

        def replica(replica_batch: ReplicaBatch) -> tuple[Update, tf.Tensor, tf.Tensor]:
            update, logits = self.learner.compute_update(replica_batch, self.replicas)
            stops = tf.cast(stop, tf.float32)  # Summed with the gradients, so all stop after the same step.
            if self.replicas > 1:
                update, stops = tf.distribute.get_replica_context().all_reduce(
                    "SUM", (update, stops), _IN_PACKS
                )
            return update, logits, stops

        self.learner.begin(tf.cast(step, tf.int32), tf.cast(rate, tf.float32))
        update, logits, stops = strategy.run(replica, (self._forward.spread(per_replica),))
        self.learner.apply(update, strategy)
        first = strategy.experimental_local_results
        return strategy.gather(logits, axis=0), first(update.loss)[0], first(stops)[0]
