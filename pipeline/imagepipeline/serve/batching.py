"""Passes the pictures of all waiting requests through the model together."""

import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from imagepipeline.inference.model import Decoded, Model, Prediction


class _Work(NamedTuple):
    model: Model
    pictures: Sequence[Decoded]
    answer: Future[list[Prediction]]


class Batcher:
    """It never waits for company: a batch is whatever arrived while the one before it ran."""

    def __init__(self, on_batch: Callable[[int], None]) -> None:
        self._waiting: queue.SimpleQueue[_Work] = queue.SimpleQueue()
        self._on_batch = on_batch
        threading.Thread(target=self._run, name="batcher", daemon=True).start()

    def submit(self, model: Model, pictures: Sequence[Decoded]) -> Future[list[Prediction]]:
        self._waiting.put(work := _Work(model, pictures, Future()))
        return work.answer

    def _run(self) -> None:
        while True:
            self._answer_waiting()

    def _answer_waiting(self) -> None:
        waiting = [self._waiting.get(), *(self._waiting.get() for _ in range(self._waiting.qsize()))]
        wanted = [work for work in waiting if work.answer.set_running_or_notify_cancel()]
        for model, group in itertools.groupby(wanted, lambda work: work.model):
            self._answer(model, list(group))

    def _answer(self, model: Model, batch: list[_Work]) -> None:
        self._on_batch(sum(len(work.pictures) for work in batch))
        predictions = model.classify(picture for work in batch for picture in work.pictures)
        try:
            for work in batch:
                work.answer.set_result(list(itertools.islice(predictions, len(work.pictures))))
        except Exception as error:  # noqa: BLE001  (each request raises it, and this thread must live on)
            for work in batch:
                if not work.answer.done():
                    work.answer.set_exception(error)
