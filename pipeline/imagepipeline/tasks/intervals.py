"""Shares with their 95% intervals."""

import math
from statistics import NormalDist

from imagepipeline.artifacts.metrics import Estimate

Z = NormalDist().inv_cdf(0.975)


def wilson(share: float, trials: float) -> Estimate:
    """Wilson's interval, which stays honest for few trials and for shares of 0 and 1."""
    share, pull = float(share), Z**2 / float(trials)
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(max(share * (1 - share), 0) * pull + pull**2 / 4) / (1 + pull)
    low, high = max(centre - reach, 0.0), min(centre + reach, 1.0)
    return Estimate(value=share, low=min(low, share), high=max(high, share))


def proportion(hits: float, trials: float) -> Estimate | None:
    return wilson(hits / trials, trials) if trials else None


def from_variance(share: float, variance: float, trials_if_none: float) -> Estimate:
    """Wilson's interval for as many trials as would give this variance.

    A perfect score has no variance, which is not the same as no doubt.
    """
    spread = share * (1 - share)
    return wilson(share, spread / variance if min(spread, variance) > 1e-12 else trials_if_none)


def f1_of(hits: float, union: float) -> Estimate:
    """F1 rises with the share of hits among the pictures that either side puts in the class."""
    overlap = wilson(hits / union, union)
    return Estimate(**{end: 2 * share / (1 + share) for end, share in overlap})
