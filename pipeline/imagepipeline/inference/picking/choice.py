"""The method: of the pictures that the model is least sure about, take some that differ from each other."""

import math
import warnings

import numpy as np

SHORTLIST = 4
"""How many of the most doubtful pictures are considered for each one that is picked."""
_MOST_CLUSTERS = 500


def most_doubtful_first(doubts: np.ndarray) -> np.ndarray:
    return np.argsort(-doubts, kind="stable")


def varied(features: np.ndarray, count: int) -> np.ndarray:
    """Returns `count` rows in ascending order: the one nearest the centre of each k-means cluster."""
    if len(features) <= count:
        return np.arange(len(features))
    # The cost of k-means grows with the square of the count, so a large one is dealt out into parts.
    parts = math.ceil(count / _MOST_CLUSTERS)
    chosen = [
        part + parts * _central(features[part::parts], len(range(part, count, parts)))
        for part in range(parts)
    ]
    return np.sort(np.concatenate(chosen))


def _central(features: np.ndarray, count: int) -> np.ndarray:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import normalize

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Of equal rows.
        distances = KMeans(count, n_init=1, random_state=0).fit_transform(normalize(features))
    chosen: list[int] = []
    for cluster in range(count):
        chosen.append(int(distances[:, cluster].argmin()))
        distances[chosen[-1]] = np.inf  # Two centres may have the same nearest row.
    return np.array(chosen)
