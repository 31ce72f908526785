"""Whether a batch of pictures is less familiar to a model than its validation pictures were."""

import math

import numpy as np

from imagepipeline.artifacts.novelty import NOVEL, QUANTILES
from imagepipeline.tasks.intervals import wilson

_LEVELS = (NOVEL, 0.99)
"""The first notices many pictures that are a little strange, and the second a few that are very."""
_DOUBT = 0.002
_LEAST_EXCESS = 0.02
"""With enough pictures any difference is significant, so it must also be this share of them."""
_MOST_NOVEL_WITHOUT_DRIFT = 0.25


class Tally:
    """Counts pictures by their novelty."""

    def __init__(self, validation_pictures: int) -> None:
        self._validated = validation_pictures
        self.counts = np.zeros(QUANTILES + 1, int)

    def add(self, novelty: np.ndarray) -> None:
        self.counts += np.bincount(np.rint(novelty * QUANTILES).astype(int), minlength=len(self.counts))

    @property
    def pictures(self) -> int:
        return int(self.counts.sum())

    @property
    def novel(self) -> float:
        """The share of the pictures that are novel."""
        return self._above(NOVEL) / max(self.pictures, 1)

    @property
    def has_drifted(self) -> bool:
        return any(self._is_too_many(level) for level in _LEVELS)

    @property
    def is_conclusive(self) -> bool:
        """Whether the pictures show drift or rule it out. Two foreign pictures of two may do neither."""
        return self.has_drifted or wilson(self.novel, self.pictures).high <= _MOST_NOVEL_WITHOUT_DRIFT

    def _above(self, level: float) -> int:
        return int(self.counts[round(level * QUANTILES) + 1 :].sum())

    def _is_too_many(self, level: float) -> bool:
        """Validation is a sample too. How many familiar pictures pass its r-th strangest is beta-binomial."""
        from scipy.stats import betabinom

        found, rank = self._above(level), math.ceil((1 - level) * self._validated - 1e-9)
        if found <= (rank / (self._validated + 1) + _LEAST_EXCESS) * self.pictures:
            return False
        return bool(betabinom.sf(found - 1, self.pictures, rank, self._validated + 1 - rank) < _DOUBT)
