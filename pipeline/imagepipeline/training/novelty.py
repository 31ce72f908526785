"""Fits the novelty score: class means and a shared low-rank covariance, for a Mahalanobis distance."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from imagepipeline.artifacts.novelty import QUANTILES, Novelty, unit_length
from imagepipeline.training.axes import main_axes

_AXES = 128
_RANKED_AT_ONCE = 1024
_ROUNDING = 1e-3
"""Lifts the quantiles, so that another runtime's rounding cannot move a validation picture past its own."""


@threadpool_limits.wrap(1, "blas")  # Too little work to share, and LAPACK's threads spin on a busy host.
def fit_novelty(features: np.ndarray, labels: np.ndarray) -> Novelty:
    """Returns one that gives distances. `ranked_among` adds their scale."""
    points = unit_length(np.nan_to_num(features, posinf=0, neginf=0))
    centre = points.mean(axis=0)
    points -= centre
    present, positions = np.unique(labels, return_inverse=True)
    means = np.stack([points[labels == label].mean(axis=0) for label in present])
    points -= means[positions]
    axes = _axes(points)
    class_weights = means.T - axes @ (axes.T @ means.T)
    offsets = (means.T * class_weights).sum(axis=0)
    return Novelty(centre, axes, 2 * class_weights, offsets, np.empty(0), np.empty(0))


def ranked_among(novelty: Novelty, distances: np.ndarray, counts: np.ndarray) -> Novelty:
    """Takes the distances of held-out pictures, and how many of those each class has."""
    quantiles = np.quantile(distances, (np.arange(QUANTILES) + 0.5) / QUANTILES, method="inverted_cdf")
    return replace(
        novelty,
        distance_quantiles=(quantiles + _ROUNDING * np.abs(quantiles)).astype(np.float32),
        counts=counts,
        total=None if counts.sum() == len(distances) else len(distances),
    )


def ranks_of(novelty: Novelty, distances: np.ndarray) -> np.ndarray:
    """Ranks a block at a time, since `Novelty.rank` holds each distance against every quantile at once."""
    blocks = np.split(distances, range(_RANKED_AT_ONCE, len(distances), _RANKED_AT_ONCE))
    return np.concatenate(list(map(novelty.rank, blocks)))


def _axes(residuals: np.ndarray) -> np.ndarray:
    """The covariance is taken to be its main directions, plus the mean variance in every direction."""
    axes, variances = main_axes(residuals, _AXES + 32)  # The last few are the least exact.
    floor = np.square(residuals).mean() + 1e-20
    axes = (axes * np.sqrt(variances / (variances + floor)))[:, :_AXES]
    return np.pad(axes, [(0, 0), (0, _AXES - axes.shape[1])]).astype(np.float32)
