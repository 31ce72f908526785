"""Out-of-fold predictions from cached features, by linear discriminant analysis.

Its fit needs only sums, so all folds cost two passes over the features and memory does not grow with
the pictures. It also shrugs off wrong labels, which a head trained to convergence would learn.
scikit-learn's wants all the features at once, for each fold.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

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
Fit = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From the features' products, and each group's sum and size, to weights and a bias."""


def out_of_fold_logits(
    batches: Batches, groups: Any, folds: np.ndarray, fit: Fit
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yields a position in `FOLDS_LEARNT_FROM`, some pictures, and the logits of a model without them.

    `groups` is a sparse matrix with a row for each picture, and a 1 for each group that it is in.
    """
    first = next(iter(batches()))[1]
    prepare = _preparation(first)
    width = prepare(first[:1]).shape[1]
    products, sums = np.zeros((FOLDS, width, width)), np.zeros((FOLDS, groups.shape[1], width))
    for positions, raw in batches():
        features = prepare(raw)
        for fold in range(FOLDS):
            inside = folds[positions] == fold
            part = features[inside]
            products[fold] += part.T @ part
            sums[fold] += groups[positions[inside]].T @ part.astype(float)
    counts = np.array([groups[folds == fold].sum(axis=0) for fold in range(FOLDS)])
    with threadpool_limits(1, "blas"):  # LAPACK's threads spin on a busy host.
        models = {
            (row, fold): fit(*(_next_folds(totals, fold, count) for totals in (products, sums, counts)))
            for row, count in enumerate(FOLDS_LEARNT_FROM)
            for fold in range(FOLDS)
        }
    for positions, raw in batches():
        features = prepare(raw)
        for (row, fold), (weights, bias) in models.items():
            inside = folds[positions] == fold
            yield row, positions[inside], features[inside] @ weights + bias


def whitened(scatter: np.ndarray, pictures: int, vectors: np.ndarray) -> np.ndarray:
    """Divides each row of `vectors` by the covariance, shrunk towards a sphere, and returns columns."""
    covariance = scatter.astype(np.float32) / np.float32(max(pictures, 1))
    sphere = max(np.trace(covariance) / len(covariance), 1e-12)
    covariance *= 1 - _SHRINKAGE
    covariance[np.diag_indices_from(covariance)] += _SHRINKAGE * sphere
    return np.linalg.solve(covariance, vectors.T)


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
