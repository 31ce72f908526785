"""Chooses pictures to label: doubtful ones or each name's likely ones, varied by variance reduction."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

SHORTLIST = 10
"""How many of the most doubtful pictures are considered for each one that is picked."""
_MOST_AT_ONCE = 200
_NOISE = 0.3
"""The variance of a label. With more, the commonest kind of picture is picked again and again."""
NO_MATCH = -1
_LEAST_LOGIT = -9.0
"""Below this, SigLIP takes a picture to show something other than the text."""
_CLEAR_LOGIT = -5.0
"""A name needs one picture above this. Any name gets a few weak matches among a pool's oddities."""


class Matches(NamedTuple):
    """Has an element for each picture."""

    classes: np.ndarray
    """The name that fits it best, or `NO_MATCH` if even that one fits badly."""
    odds: np.ndarray
    """The log odds of that name against the others."""

    @classmethod
    def of(cls, logits: Iterable[np.ndarray]) -> "Matches":
        """Takes a text-image model's logits, in blocks of pictures by names."""
        classes, odds, clear = [np.empty(0, int)], [np.empty(0)], set[int]()
        for block in logits:
            ordered = np.sort(block, axis=1)
            classes.append(np.where(ordered[:, -1] > _LEAST_LOGIT, block.argmax(axis=1), NO_MATCH))
            odds.append(ordered[:, -1] - np.logaddexp.reduce(ordered[:, :-1], axis=1))
            clear.update(classes[-1][ordered[:, -1] > _CLEAR_LOGIT].tolist())
        best = np.concatenate(classes)
        return cls(np.where(np.isin(best, [*clear]), best, NO_MATCH), np.concatenate(odds))

    @property
    def scores(self) -> np.ndarray:
        return 1 / (1 + np.exp(-self.odds))


def likely_examples(matches: Matches, count: int) -> np.ndarray:
    """Returns a shortlist for `count` picks: pictures from all through the likelier half of each name's.

    The very likeliest of a large pool would all look alike.
    """
    shortlist = [np.empty(0, int)]
    for members, share in _shared_out(matches.classes, count):
        likelier = members[np.argsort(-matches.odds[members], kind="stable")][
            : max(len(members) // 2, 2 * share)
        ]
        shortlist.append(likelier[:: math.ceil(len(likelier) / (SHORTLIST * share))])
    return np.concatenate(shortlist)


def varied_examples(features: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """Returns `count` rows, class by class, that stand best for the rest of their class."""
    return np.concatenate(
        [
            members[most_informative(features[members], np.ones(len(members)), share)]
            for members, share in _shared_out(classes, count)
        ]
    )


def _shared_out(classes: np.ndarray, count: int) -> list[tuple[np.ndarray, int]]:
    """Returns each class's rows and its share of `count`. The classes take turns, until they run out."""
    members = [np.flatnonzero(classes == each) for each in np.unique(classes) if each != NO_MATCH]
    turns = sorted((turn, at) for at, rows in enumerate(members) for turn in range(min(len(rows), count)))
    shares = Counter(at for _, at in turns[:count])
    return [(members[at], share) for at, share in shares.items()]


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
