"""Out-of-fold predictions from cached features, by linear discriminant analysis.

Its fit needs only sums, so all folds cost two passes over the features and memory does not grow with
the pictures. It also shrugs off wrong labels, which a head trained to convergence would learn.
scikit-learn's wants all the features at once, for each fold.
"""

from collections.abc import Callable, Iterable

import numpy as np
from threadpoolctl import threadpool_limits

FOLDS = 10
FOLDS_LEARNT_FROM = (1, 2, 4, FOLDS - 1)
"""Each fold is judged by a model of this many others, which shows what more labels bring."""
_SHRINKAGE = 0.5
_WIDEST = 1024
"""Wider features are projected down, since the sums grow with the square of the width."""

Batches = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]
"""Starts a pass: positions of pictures, and their features."""


def out_of_fold_odds(
    batches: Batches, truth: np.ndarray, folds: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each picture, the likeliest other class, and its log odds against the picture's label.

    The odds have a row for each of `FOLDS_LEARNT_FROM`, and the class goes with the last. They are NaN
    where the model had no picture with that label.
    """
    prepare = _preparation(next(iter(batches()))[1])
    products = sums = None
    for positions, raw in batches():
        features = prepare(raw)
        if products is None or sums is None:
            width = features.shape[1]
            products, sums = np.zeros((FOLDS, width, width)), np.zeros((FOLDS, classes, width))
        for fold in range(FOLDS):
            inside = folds[positions] == fold
            part = features[inside]
            products[fold] += part.T @ part
            np.add.at(sums[fold], truth[positions][inside], part.astype(float))
    assert products is not None and sums is not None
    counts = np.bincount(folds * classes + truth, minlength=FOLDS * classes).reshape(FOLDS, classes)
    with threadpool_limits(1, "blas"):  # LAPACK's threads spin on a busy host.
        models = {
            (row, fold): _fit(*(_next_folds(totals, fold, count) for totals in (products, sums, counts)))
            for row, count in enumerate(FOLDS_LEARNT_FROM)
            for fold in range(FOLDS)
        }

    others, odds = np.zeros(len(truth), int), np.full((len(FOLDS_LEARNT_FROM), len(truth)), np.nan)
    for positions, raw in batches():
        features = prepare(raw)
        for (row, fold), (weights, bias) in models.items():
            inside = (folds[positions] == fold) & np.isfinite(bias[truth[positions]])
            rows, logits = positions[inside], features[inside] @ weights + bias
            own = np.arange(len(rows)), truth[rows]
            logits -= logits[own][:, None]
            logits[own] = -np.inf
            others[rows], odds[row, rows] = logits.argmax(axis=1), logits.max(axis=1)
    return others, odds


def _next_folds(totals: np.ndarray, fold: int, count: int) -> np.ndarray:
    total = np.zeros_like(totals[0])
    for step in range(1, count + 1):
        total += totals[(fold + step) % FOLDS]
    return total


def _preparation(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    centre = _rooted(sample).mean(axis=0)  # Products of uncentred floats would lose their digits.
    if len(centre) <= _WIDEST:
        return lambda features: _rooted(features) - centre
    from sklearn.random_projection import SparseRandomProjection

    projection = SparseRandomProjection(_WIDEST, dense_output=True, random_state=0).fit(centre[None])
    return lambda features: projection.transform(_rooted(features) - centre)


def _rooted(features: np.ndarray) -> np.ndarray:
    """Activations have long tails, and their roots are nearer to the Gaussians that the fit assumes."""
    return np.nan_to_num(np.copysign(np.sqrt(np.abs(features)), features), posinf=0, neginf=0)


def _fit(products: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means = sums / np.maximum(counts, 1)[:, None]
    covariance = (products - means.T @ sums).astype(np.float32) / np.float32(max(counts.sum(), 1))
    sphere = max(np.trace(covariance) / len(covariance), 1e-12)
    covariance *= 1 - _SHRINKAGE
    covariance[np.diag_indices_from(covariance)] += _SHRINKAGE * sphere
    weights = np.linalg.solve(covariance, means.T)
    priors = np.where(counts > 0, np.log(np.maximum(counts, 1)), -np.inf)
    return weights.astype(np.float32), priors - (means.T * weights).sum(axis=0) / 2
