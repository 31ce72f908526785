"""The paired difference in balanced accuracy between a candidate and one version."""

import numpy as np

from imagepipeline.artifacts.metrics import Difference
from imagepipeline.tasks.intervals import Z

_BORROWED_PICTURES = 2


def paired_difference(truth: np.ndarray, candidate: np.ndarray, version: np.ndarray) -> Difference | None:
    """Takes each picture's class, and whether each of the two models got it right.

    The interval is Wald's for a stratified mean of paired differences, with the classes as strata.
    """
    counts = np.bincount(truth)
    classes, sizes = (np.cumsum(counts > 0) - 1)[truth], counts[counts > 0]
    if len(sizes) < 2:
        return None
    gains = candidate.astype(float) - version
    class_gains = np.bincount(classes, gains) / sizes
    scatter = np.bincount(classes, (gains - class_gains[classes]) ** 2)
    # A small class often shows no disagreement by chance, so each variance shrinks towards the overall one.
    variances = (scatter + _BORROWED_PICTURES * np.mean(gains**2)) / (sizes - 1 + _BORROWED_PICTURES)
    gain, half_width = float(class_gains.mean()), Z * float(np.sqrt((variances / sizes).sum())) / len(sizes)
    ours, theirs = (float((np.bincount(classes, right) / sizes).mean()) for right in (candidate, version))
    return Difference(candidate=ours, version=theirs, low=gain - half_width, high=gain + half_width)
