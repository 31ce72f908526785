"""Chooses pictures to label: uncertainty sampling, then greedy variance reduction for diversity."""

import math

import numpy as np

SHORTLIST = 10
"""How many of the most doubtful pictures are considered for each one that is picked."""
_MOST_AT_ONCE = 200
_NOISE = 0.3
"""The variance of a label. With more, the commonest kind of picture is picked again and again."""


def most_doubtful_first(doubts: np.ndarray) -> np.ndarray:
    return np.argsort(-doubts, kind="stable")


def most_informative(features: np.ndarray, doubts: np.ndarray, count: int) -> np.ndarray:
    """Returns the `count` rows, in ascending order, whose labels would settle most of the doubt in all."""
    if len(features) <= count:
        return np.arange(len(features))
    # The cost grows with the cube of the count, so a large one is split into parts.
    parts = math.ceil(count / _MOST_AT_ONCE)
    chosen = [
        part
        + parts
        * _greedy_variance_reduction(
            features[part::parts], doubts[part::parts], len(range(part, count, parts))
        )
        for part in range(parts)
    ]
    return np.sort(np.concatenate(chosen))


def _greedy_variance_reduction(features: np.ndarray, doubts: np.ndarray, count: int) -> np.ndarray:
    """Takes the row that most lowers the variance of a Gaussian process at all rows, again and again.

    A doubtful row counts for more in that sum, and its label is taken to say more.
    """
    from sklearn.metrics.pairwise import cosine_similarity

    covariance = cosine_similarity(features - features.mean(axis=0))
    weights = np.sqrt(doubts.clip(1e-12), dtype=covariance.dtype)
    weights /= weights.max()
    chosen: list[int] = []
    for _ in range(count):
        variances = covariance.diagonal() + _NOISE / weights
        gains = np.einsum("ij,ij,j->i", covariance, covariance, weights) / variances
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covariance -= np.outer(covariance[best], covariance[best] / variances[best])
    return np.array(chosen)
