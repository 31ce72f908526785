"""Which pictures each step gets. That depends on the seed and the step, and never on who trains.

The pictures, which shards hold already shuffled, are laid row by row in a grid with one row for each
place in a batch, so that a column is a batch. A window is a run of columns that fits in memory. Each
epoch shuffles the windows, and each row within its window. A worker takes the same stretch of every
batch, and so reads the same stretch of the shards all through training, however many workers there are.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Batch(NamedTuple):
    step: int
    rows: np.ndarray


@dataclass(frozen=True)
class Order:
    count: int
    batch_size: int
    window_size: int
    """About how many pictures may be in memory at once."""
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.count / self.batch_size)

    def windows(self, start: int, stop: int) -> Iterator[list[Batch]]:
        """The batches of these steps. Each epoch has every picture once, so some batches fall short."""
        steps = self.steps_per_epoch
        pieces = math.ceil(steps / max(1, self.window_size // self.batch_size))
        windows = np.array_split(np.arange(steps), pieces)
        for epoch in itertools.count(start // steps):
            step = epoch * steps
            for number in np.random.default_rng([self.seed, epoch]).permutation(pieces):
                if step >= stop:
                    return
                columns = windows[number]
                if step + len(columns) > start:
                    random = np.random.default_rng([self.seed, epoch, number + 1])
                    batches = enumerate(random.permuted(self._grid(columns), axis=1).T, step)
                    yield [Batch(at, rows[rows >= 0]) for at, rows in batches if start <= at < stop]
                step += len(columns)

    def _grid(self, columns: np.ndarray) -> np.ndarray:
        """With -1 where a row has run out."""
        places = min(self.batch_size, self.count)
        edges = np.arange(places + 1) * self.count // places
        grid = edges[:-1, None] + columns
        return np.where(grid < edges[1:, None], grid, -1)
