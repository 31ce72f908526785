"""How much the classes' names count in a head on a text-image backbone.

The names' logits are a linear function of the features, as the regression's are. The head is their weighted
sum, so it stays linear. The weight is chosen by stacking (Wolpert 1992) in nested cross-validation: the head
that scores a fold gets a weight that was chosen without that fold.
"""

import numpy as np

from imagepipeline.tasks.learning import Learning
from imagepipeline.training.regression import ROUGH, Block, Linear, fit

_MODEST_WEIGHTS = 2.0 ** np.arange(-5, 0)
"""Real names tell at their own scale. Magnified, the slight leanings of `c1` could pass by luck."""
_MOST_TRUST = 3.0
_FACTORS = 2.0 ** np.arange(-5, 3)
"""Cross-validation tries these times the first guess, under a log-normal prior."""
_BETTER_THAN_CHANCE = 2.0
"""The log likelihood that names must gain on their own. By Wilks's theorem, luck seldom gains that much."""


class NamedHeads:
    def __init__(
        self,
        learning: Learning,
        sample: Block,
        strata: np.ndarray,
        folds: np.ndarray,
        penalty: float,
        names: Linear,
    ) -> None:
        self._learning, self._sample, self._strata, self._folds = learning, sample, strata, folds
        self._penalty, self._names = penalty, names
        self._regressions: dict[frozenset[int | None], Linear] = {}
        self._weights: dict[int | None, float] = {}

    def added_to(self, regression: Linear, without: int | None = None) -> Linear:
        """Returns the whole head. `without` is a fold that the regression has left out."""
        if not (weight := self.weight(without)):
            return regression
        return Linear(
            *(own + weight * named for own, named in zip(regression, self._centred(without), strict=True))
        )

    def weight(self, without: int | None = None) -> float:
        if without not in self._weights:
            self._weights[without] = self._chosen(without, guess) if (guess := self._guess(without)) else 0.0
        return self._weights[without]

    def _centred(self, without: int | None) -> Linear:
        """Takes out what a name scores on any picture: its mean over the classes, of whatever sizes."""
        logits, strata = (
            each[self._folds != without] for each in (self._names.logits(self._sample.features), self._strata)
        )
        means = [logits[strata == each].mean(axis=0) for each in np.unique(strata)]
        return self._names._replace(bias=-np.mean(means, axis=0))

    def _guess(self, without: int | None) -> float:
        """Weighs the names by how well they do alone. They have learnt from no label, so one a class will do.

        Their logits are to spread `trust` times as far as the regression's. That is an empirical rule: it
        makes names that are nearly always right lead, and those that are right one time in four only nudge.
        """
        if not self._names.kernel.any():
            return 0.0
        features, labels, weights = self._sample.take(trains := self._folds != without)
        named = self._centred(without).logits(features)
        chance, *losses = (
            self._learning.crossentropy(labels, np.float32(weight) * named, weights)[0]
            for weight in (0, *_MODEST_WEIGHTS)
        )
        if (gain := chance - min(losses)) < _BETTER_THAN_CHANCE:
            return 0.0
        trust = min((gain / (min(losses) + 1)) ** 2 / 2, _MOST_TRUST)
        learnt = self._regression(frozenset({without, None}), trains).logits(features)
        return trust * float(learnt.std(axis=0).mean() / named.std(axis=0).mean())

    def _chosen(self, without: int | None, guess: float) -> float:
        """Returns the weight with the best posterior, by the calibrated loss of held-out pictures."""
        rows, logits = [], []
        for fold in {*self._folds.tolist()} - {without}:
            trains = (self._folds != fold) & (self._folds != without)
            if len(
                own := np.flatnonzero((self._folds == fold) & np.isin(self._strata, self._strata[trains]))
            ):
                rows.append(own)
                logits.append(
                    self._regression(frozenset({fold, without}), trains).logits(self._sample.features[own])
                )
        if not rows:
            return guess
        features, labels, weights = self._sample.take(np.concatenate(rows))
        learnt, named = np.vstack(logits), self._centred(without).logits(features)

        def cost(factor: float) -> float:
            whole = learnt + np.float32(factor * guess) * named
            loss, _ = self._learning.crossentropy(
                labels, self._learning.calibrate(labels, whole)(whole), weights
            )
            return loss + np.log(max(factor, _FACTORS[0])) ** 2 / 2

        return guess * float(min((0, *_FACTORS), key=cost))

    def _regression(self, left_out: frozenset[int | None], trains: np.ndarray) -> Linear:
        if left_out not in self._regressions:
            blocks, zeros = [self._sample.take(trains)].__iter__, Linear.zeros(*self._names.kernel.shape)
            self._regressions[left_out] = fit(self._learning, blocks, zeros, self._penalty, ROUGH)
        return self._regressions[left_out]
