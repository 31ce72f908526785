"""Shares with their 95% intervals."""

import math
from statistics import NormalDist

from imagepipeline.artifacts.metrics import Estimate

Z = NormalDist().inv_cdf(0.975)


def wilson(share: float, trials: float) -> Estimate:
    """Returns Wilson's score interval, which holds for few trials and for shares of 0 and 1."""
    share, shrinkage = float(share), Z**2 / float(trials)
    centre = (share + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(max(share * (1 - share), 0) * shrinkage + shrinkage**2 / 4) / (1 + shrinkage)
    low, high = max(centre - half_width, 0.0), min(centre + half_width, 1.0)
    return Estimate(value=share, low=min(low, share), high=max(high, share))


def proportion(hits: float, trials: float) -> Estimate | None:
    return wilson(hits / trials, trials) if trials else None


def from_variance(share: float, variance: float, trials_if_none: float) -> Estimate:
    """Returns Wilson's interval at the effective sample size: as many trials as would give this variance.

    A perfect score has no variance, which is not the same as no uncertainty.
    """
    spread = share * (1 - share)
    return wilson(share, spread / variance if min(spread, variance) > 1e-12 else trials_if_none)


def f1_of(hits: float, union: float) -> Estimate:
    """Returns F1 = 2J / (1 + J), from Wilson's interval for the Jaccard index J = hits / union."""
    overlap = wilson(hits / union, union)
    return Estimate(**{end: 2 * share / (1 + share) for end, share in overlap})
