"""What the training loop asks of a strategy."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from imagepipeline.training.feed import Load
from imagepipeline.training.learner import Learner
from imagepipeline.training.sources import Source


class Seen(NamedTuple):
    """What one step trained on. Every all-reduce worker gets the same, and so decides the same."""

    rows: np.ndarray
    logits: np.ndarray
    loss: float
    interrupted: bool


class Engine(Protocol):
    learner: Learner
    parts: int
    """Into how many parts a batch is cut."""
    mine: range
    """Which of those this process reads."""

    def prepare(self, loads: Iterator[Load]) -> Iterator[Load]:
        """Does ahead of time what a step does not need the model for."""

    def train(
        self, loads: Iterator[Load], rate: Callable[[int], float], interrupted: Callable[[], bool]
    ) -> Iterator[Seen]:
        """One update for each prepared load."""

    def logits(self, source: Source, batch_size: int) -> np.ndarray:
        """Of every example, in order."""
