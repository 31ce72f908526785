"""Training through parameter servers, asynchronously or in step with hot spares.

The chief reads the records and hands them out, still encoded: they are small beside the weights that a
worker fetches anyway. So workers hold no state, and the loss of one loses no pictures.
"""

from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from imagepipeline.training.dispatcher import Dispatcher
from imagepipeline.training.engine import Seen
from imagepipeline.training.feed import Load, Part
from imagepipeline.training.learner import Learner, Lesson
from imagepipeline.training.pixels import RECORDS, Decoder
from imagepipeline.training.replicas import Forward
from imagepipeline.training.sources import Source

_STEP, _NUMBER = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)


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
        self._step = tf.function(self._run, autograph=False).get_concrete_function(RECORDS, _STEP, _NUMBER)

    def train(
        self, loads: Iterator[Load], rate: Callable[[int], float], interrupted: Callable[[], bool]
    ) -> Iterator[Seen]:
        dispatcher = self._dispatcher
        while True:
            while dispatcher.has_room and (load := next(loads, None)):
                numbers = np.int32(load.step), np.float32(rate(load.step))
                dispatcher.send(load.rows[0], self._step, load.parts[0], *numbers)
            if not dispatcher.in_flight:
                return
            rows, (logits, loss) = dispatcher.receive()
            yield Seen(rows, logits, float(loss), interrupted())

    def _run(self, part: Part, step: tf.Tensor, rate: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lesson, logits = self.learner.learn(self._decoder.decode(part), 1)
        self.learner.begin(step, rate)
        self.learner.apply(lesson)
        return logits, lesson.loss


class Synchronous(_Coordinated):
    """Each step applies the mean of the first parts to come back, and drops those of the spares."""

    def __init__(
        self, learner: Learner, decoder: Decoder, dispatcher: Dispatcher, twin: keras.Model, spares: int
    ) -> None:
        super().__init__(learner, decoder, dispatcher, twin)
        self.parts, self.mine = dispatcher.workers, range(dispatcher.workers)
        self._needed = self.parts - spares
        self._learn = tf.function(self._run, autograph=False).get_concrete_function(RECORDS)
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
            while unsent and self._dispatcher.has_room:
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
