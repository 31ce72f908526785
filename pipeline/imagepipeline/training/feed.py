"""Turns batches of row numbers into what each replica trains on, reading ahead of the step."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from imagepipeline.training.order import Batch, Order
from imagepipeline.training.sources import Source

Item = TypeVar("Item")
Made = TypeVar("Made")


class Part(NamedTuple):
    """One replica's share of a batch, as arrays or tensors."""

    inputs: Any
    labels: Any
    weights: Any
    """Already divided by the size of the whole batch, so that parts simply add up."""
    seeds: Any
    """Two integers for each picture, unique to it and the step."""


class Load(NamedTuple):
    step: int
    rows: list[np.ndarray]
    """Of every part of the batch, whoever reads it."""
    parts: list[Part]
    """Those that this process reads."""


@dataclass(frozen=True)
class Feed:
    source: Source
    batch_size: int
    seed: int
    parts: int = 1
    mine: range = range(1)

    @property
    def order(self) -> Order:
        return Order(len(self.source.examples), self.batch_size, self.source.window_size, self.seed)

    def loads(self, start: int, stop: int) -> Generator[Load, None, None]:
        for window, rows, inputs in ahead(self._read, self.order.windows(start, stop), depth=1):
            for batch in window:
                shares = self._shares(batch)
                parts = [self._part(batch, shares[at], rows, inputs) for at in self.mine]
                yield Load(batch.step, shares, parts)

    def one_pass(self) -> Generator[Load, None, None]:
        return self.loads(0, self.order.steps_per_epoch)

    def _shares(self, batch: Batch) -> list[np.ndarray]:
        return np.array_split(batch.rows, self.parts) if self.parts > 1 else [batch.rows]

    def _read(self, window: list[Batch]) -> tuple[list[Batch], np.ndarray, np.ndarray]:
        shares = (_filled(self._shares(batch)[at], batch) for batch in window for at in self.mine)
        rows = np.unique(np.concatenate(list(shares)))
        return window, rows, self.source.read(rows)

    def _part(self, batch: Batch, share: np.ndarray, rows: np.ndarray, inputs: np.ndarray) -> Part:
        examples, filled = self.source.examples, _filled(share, batch)
        weights = examples.weights[filled] * np.float32(bool(len(share)) / len(batch.rows))
        seeds = np.column_stack([np.full(len(filled), self.seed << 32 | batch.step), filled])
        return Part(inputs[np.searchsorted(rows, filled)], examples.labels[filled], weights, seeds)


def _filled(share: np.ndarray, batch: Batch) -> np.ndarray:
    """A replica with no picture must still take the step, so it gets a stand-in that weighs nothing."""
    return share if len(share) else batch.rows[-1:]


def ahead(function: Callable[[Item], Made], items: Iterable[Item], *, depth: int) -> Iterator[Made]:
    """`map`, with threads working up to `depth` items ahead. Unlike tf.data, it keeps exceptions' types."""
    with ThreadPoolExecutor(depth) as pool:
        pending: deque[Future[Made]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
