"""The two halves of a training step, which every strategy puts together in its own way.

`Model.fit` fails under both of TensorFlow's multi-worker strategies in Keras 3.15.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from imagepipeline.hooks import load_hook
from imagepipeline.spec import Job
from imagepipeline.spec.train import CROSSENTROPIES
from imagepipeline.training.feed import Part
from imagepipeline_data.errors import UserError

Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""From labels and logits to one loss for each picture."""

_OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop"}
_FIRST_LOSS_SCALE = 2.0**12
_LOSS_SCALE_GROWTH = 2 ** (1 / 1000)


class Lesson(NamedTuple):
    """What one part of a batch teaches. Lessons add up to that of the whole batch."""

    gradients: list[Any]
    statistics: dict[int, Any]
    """New values of weights that the forward pass sets, such as BatchNorm's, by place in `model.weights`."""
    loss: Any


def loss_of(job: Job) -> Loss:
    name = job.train.loss
    if name in CROSSENTROPIES:
        return tf.nn.sparse_softmax_cross_entropy_with_logits
    if ":" in name:
        return load_hook(job, "train.loss", name)
    function = keras.losses.get(name)
    return lambda labels, logits: function(tf.one_hot(labels, logits.shape[-1]), tf.nn.softmax(logits))


class Learner:
    """Make it in the scope of the strategy that holds the model."""

    def __init__(self, model: keras.Model, job: Job, *, hooked: bool, scale_loss: bool) -> None:
        train = job.train
        self.model, self._loss, self._clip_norm = model, loss_of(job), train.optimizer.clip_norm
        self._step = load_hook(job, "train.step", train.step) if hooked and train.step else plain_step
        self._trained = model.trainable_variables
        if not self._trained:
            raise UserError(
                "Every layer of the model is frozen. Unfreeze one, or name it under train.layers."
            )
        self._optimizer = getattr(keras.optimizers, _OPTIMIZERS[train.optimizer.name])(
            **train.optimizer.arguments
        )
        self._optimizer.build(self._trained)
        # Keras 3.15 would clip and then reduce. We reduce first, so it must not reduce again.
        self._optimizer._all_reduce_sum_gradients = list
        self._loss_scale = tf.Variable(_FIRST_LOSS_SCALE, trainable=False) if scale_loss else None

    def learn(self, part: Part, parts: int) -> tuple[Lesson, tf.Tensor]:
        """Returns the lesson and the logits, and changes nothing."""
        scale = 1.0 if self._loss_scale is None else tf.convert_to_tensor(self._loss_scale)

        def objective(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
            # In a stateless scope, Keras 3.15's `model.losses` fails on weights that the scope does not hold.
            decays = [variable.regularizer(variable) for variable in self._trained if variable.regularizer]
            penalty = sum(tf.cast(each, tf.float32) for each in (*decays, *scope.losses))
            return (self._weighted_loss(labels, logits, part) + penalty / parts) * scale

        # The scope catches BatchNorm's updates, which would drift apart if each replica kept its own.
        with keras.StatelessScope(self._seed_states(part), collect_losses=True) as scope:
            logits, gradients = self._step(self.model, part.inputs, part.labels, objective)
        gradients = [
            tf.zeros(variable.shape) if gradient is None else tf.convert_to_tensor(gradient) / scale
            for variable, gradient in zip(self._trained, gradients, strict=True)
        ]
        updates = enumerate(scope.get_current_value(weight) for weight in self.model.weights)
        statistics = {at: value / parts for at, value in updates if value is not None}
        return Lesson(gradients, statistics, self._weighted_loss(part.labels, logits, part)), logits

    def begin(self, step: tf.Tensor, rate: tf.Tensor) -> None:
        """Call before `apply`, outside `strategy.run`.

        Under parameter servers the optimizer's own count loses updates, so it is told the step.
        """
        self._optimizer.iterations.assign(step)
        self._optimizer.learning_rate.assign(rate)

    def apply(self, lesson: Lesson) -> None:
        gradients = lesson.gradients
        if self._loss_scale is not None:
            finite = tf.math.is_finite(tf.linalg.global_norm(gradients))
            gradients = [tf.where(finite, gradient, 0.0) for gradient in gradients]
            self._loss_scale.assign(self._loss_scale * tf.where(finite, _LOSS_SCALE_GROWTH, 0.5))
        if self._clip_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, self._clip_norm)
        self._optimizer.apply(gradients, self._trained)
        for at, value in lesson.statistics.items():
            self.model.weights[at].assign(value)

    def memory(self) -> list[np.ndarray]:
        """What a checkpoint needs besides the weights."""
        return [variable.numpy() for variable in self._memory()]

    def recall(self, memory: list[np.ndarray]) -> None:
        # The loss scale comes last, and is absent if a retry moved between a CPU and a GPU.
        for variable, value in zip(self._memory(), memory, strict=False):
            variable.assign(value)

    def _memory(self) -> list[Any]:
        return [*self._optimizer.variables, *([] if self._loss_scale is None else [self._loss_scale])]

    def _weighted_loss(self, labels: tf.Tensor, logits: tf.Tensor, part: Part) -> tf.Tensor:
        losses = self._loss(labels, logits)
        if losses.shape.rank != 1:
            raise UserError(f"train.loss gave shape {losses.shape}. It must give one loss for each picture.")
        return tf.reduce_sum(losses * part.weights)

    def _seed_states(self, part: Part) -> list[tuple[keras.Variable, tf.Tensor]]:
        """Left alone, Dropout draws the same mask on every replica, and other masks after a resume."""
        weights = {id(weight) for weight in self.model.weights}
        states = [variable for variable in self.model.variables if id(variable) not in weights]
        if not states:
            return []
        seed = tf.random.fold_in(part.seeds[0], 2)
        draws = tf.random.stateless_uniform([len(states), 2], seed, 0, 2**30, tf.int32)
        return [(state, tf.cast(draws[at], state.dtype)) for at, state in enumerate(states)]


def plain_step(
    model: keras.Model, inputs: tf.Tensor, labels: tf.Tensor, objective: Loss
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """What `train.step` replaces."""
    with tf.GradientTape() as tape:
        logits = model(inputs, training=True)
        loss = objective(labels, logits)
    return logits, tape.gradient(loss, model.trainable_variables)
