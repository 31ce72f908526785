"""Estimates how many points a candidate gains on a version, from their predictions for the same pictures.

Counting right answers needs thousands of pictures to see two points, since two good models differ on few
answers. Every picture says something through its probabilities, and the Brier score is a proper score of
those. A calibrated model's accuracy is close to (1 - Brier) ** 0.7, so with that curve's slope

    gain = slope * (version's Brier - candidate's Brier) - what the candidate's thresholds cost more

Classes are weighted as in the task's score. The interval is Wald's for the paired difference, with a group
of relatives as one observation. If the interval of the counted answers rules the estimate out, as it does
for a model whose probabilities mean nothing, the count stands.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from imagepipeline.artifacts.metrics import Difference, Estimate
from imagepipeline.tasks.intervals import Z
from imagepipeline.tasks.predictions import LabelledPredictions

_EXPONENT = 0.7
"""Fitted to retrainings on real features, with accuracies from 40% to 96%."""
_UNSEEN_IN_BRIER, _UNSEEN_IN_COUNTS, _FEWEST_PICTURES = 0.2, 1.5, 30
"""A small sample may hold no picture on which the models differ, so this many are added to its spread.
For counts that gives the rule of three."""


class Gain(NamedTuple):
    counted: Difference
    estimate: Estimate
    is_counted: bool
    threshold_cost: float


def paired_gain(
    ours: LabelledPredictions, theirs: LabelledPredictions, names: Mapping[str, str], groups: np.ndarray
) -> Gain:
    """Compares on the shared classes. `names` has our name for each of theirs, and `groups` are numbers."""
    shared = {name: at for at, name in enumerate(sorted(set(ours.decision.classes) & set(names.values())))}
    own = _Losses.of(ours, np.array([shared.get(label, -1) for label in ours.decision.classes]))
    other = _Losses.of(theirs, np.array([shared.get(names[label], -1) for label in theirs.decision.classes]))
    slope = _EXPONENT * max(1 - (own.brier + other.brier).sum() / 2, 0.05) ** (_EXPONENT - 1)
    cost = own.to_thresholds - other.to_thresholds
    estimate = _total(slope * (other.brier - own.brier) - cost, groups, _UNSEEN_IN_BRIER)
    counted = _total(other.errors - own.errors, groups, _UNSEEN_IN_COUNTS)
    is_refuted = estimate.low > counted.high or estimate.high < counted.low
    scores = {"candidate": 1 - own.errors.sum(), "version": 1 - other.errors.sum()}
    return Gain(
        Difference(**scores, low=counted.low, high=counted.high),
        counted if is_refuted else estimate,
        is_refuted,
        float(cost.sum()),
    )


class _Losses(NamedTuple):
    """Each has a part for each picture."""

    errors: np.ndarray
    to_thresholds: np.ndarray
    brier: np.ndarray

    @classmethod
    def of(cls, predictions: LabelledPredictions, columns: np.ndarray) -> "_Losses":
        errors = predictions.errors(columns)
        uncut = predictions.without_abstention().errors(columns)
        return cls(errors, errors - uncut, _recalibrated_brier(predictions, columns))


def _recalibrated_brier(predictions: LabelledPredictions, columns: np.ndarray) -> np.ndarray:
    """Fits one more temperature on these pictures, since too much or too little confidence costs no points.

    A prior keeps it near 1 on few pictures, where sharpening until all are certain would hide what differs.
    """
    from scipy.optimize import minimize_scalar

    def loss(log_sharpness: float) -> float:
        brier = predictions.squared_errors(columns, np.exp(log_sharpness)).sum()
        return len(predictions) * brier + log_sharpness**2

    best = minimize_scalar(loss, bounds=(-1.5, 1.5), method="bounded", options={"xatol": 0.02})
    return predictions.squared_errors(columns, np.exp(best.x))


def _total(parts: np.ndarray, groups: np.ndarray, unseen: float) -> Estimate:
    value, count = float(parts.sum()), len(np.unique(groups))
    variance = np.square(np.bincount(groups, parts - parts.mean())).sum() * count / max(count - 1, 1)
    half_width = Z * float(np.sqrt(variance + (unseen / max(count, _FEWEST_PICTURES)) ** 2))
    return Estimate(value=value, low=value - half_width, high=value + half_width)
