"""Passes the pictures of waiting requests through the model together."""

import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from imagepipeline.inference.model import Model, Prediction
from imagepipeline_data.images.decode import Prepared, UnreadablePicture, pixels

Pictures = Sequence[Prepared | UnreadablePicture]
Explain = Callable[[Pictures], Sequence[Prediction]]


@dataclass(eq=False)
class _Work:
    model: Model
    pictures: Pictures
    explain: Explain | None
    predictions: list[Prediction] = field(default_factory=list)
    answer: Future[list[Prediction]] = field(default_factory=Future)

    @property
    def left(self) -> Pictures:
        return self.pictures[len(self.predictions) :]


class Batcher:
    """It never waits for company: a batch is up to `size` of the pictures that wait when it starts.

    Requests with the fewest pictures left go first, so a small one waits for one batch and not for a queue
    of large ones. An answer can be cancelled at any time, and its pictures are then in no later batch.

    A heat map can take as long as a whole batch, so each picture to `explain` counts as one.
    """

    def __init__(self, size: int, on_batch: Callable[[int], None]) -> None:
        self._arriving: queue.SimpleQueue[_Work] = queue.SimpleQueue()
        self._waiting: list[_Work] = []
        self._size, self._on_batch = size, on_batch
        threading.Thread(target=self._run, name="batcher", daemon=True).start()

    def submit(
        self, model: Model, pictures: Pictures, explain: Explain | None = None
    ) -> Future[list[Prediction]]:
        self._arriving.put(work := _Work(model, pictures, explain))
        return work.answer

    def _run(self) -> None:
        while True:
            while not (self._waiting and self._arriving.empty()):
                self._waiting.append(self._arriving.get())
            self._answer(self._next_batch())
            self._waiting = [work for work in self._waiting if not work.answer.done()]

    def _next_batch(self) -> dict[_Work, Pictures]:
        wanted = [each for each in self._waiting if not each.answer.done()]
        wanted.sort(key=lambda work: len(work.left) * (self._size if work.explain else 1))
        if wanted and wanted[0].explain:
            return {wanted[0]: wanted[0].left[:1]}
        batch, room = {}, self._size
        for work in wanted:
            if room and work.model is wanted[0].model and not work.explain:
                batch[work] = work.left[:room]
                room -= len(batch[work])
        return batch

    def _answer(self, batch: dict[_Work, Pictures]) -> None:
        if not batch:
            return
        pictures = list(itertools.chain.from_iterable(batch.values()))
        self._on_batch(len(pictures))
        decoded = (pixels(each.jpeg) if isinstance(each, Prepared) else each for each in pictures)
        first = next(iter(batch))
        try:
            predictions = iter(first.explain(pictures)) if first.explain else first.model.classify(decoded)
            for work, taken in batch.items():
                work.predictions += itertools.islice(predictions, len(taken))
                if not work.left:
                    with suppress(InvalidStateError):  # It was cancelled meanwhile.
                        work.answer.set_result(work.predictions)
        except Exception as error:  # noqa: BLE001  (each request raises it, and this thread must live on)
            for work in batch:
                with suppress(InvalidStateError):
                    work.answer.set_exception(error)
