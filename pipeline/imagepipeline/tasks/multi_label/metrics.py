"""Scores of sets of labels, each with its 95% interval. An unknown cell counts in none.

Averages run over the labels that have test pictures. Their variances come from the jackknife over pictures,
so they allow for labels that go wrong together.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from imagepipeline.artifacts.metrics import Averages, Chance, ClassScores, Difference, Estimate, Scores
from imagepipeline.tasks.curves import areas_under_roc, calibration_of
from imagepipeline.tasks.intervals import Z, f1_of, from_variance, proportion, wilson
from imagepipeline.tasks.multi_label.learning import UNKNOWN

_PERMUTATIONS, _PERMUTED_PICTURES = 4000, 1000


class Ratios(NamedTuple):
    """For each label, one sum over the pictures divided by another."""

    values: np.ndarray
    jackknife_influence: np.ndarray
    """Of shape [pictures, labels]: how much each ratio would fall without each picture."""

    @classmethod
    def of(cls, numerators: np.ndarray, denominators: np.ndarray) -> Self:
        numerators, denominators = numerators.astype(np.float32), denominators.astype(np.float32)
        totals = denominators.sum(axis=0, dtype=float)
        values = numerators.sum(axis=0, dtype=float) / np.maximum(totals, 0.5)
        return cls(values, (numerators - values * denominators) / np.maximum(totals - denominators, 0.5))

    def mean(self, weights: np.ndarray, trials_if_perfect: float) -> Estimate:
        influence = self.jackknife_influence @ (weights / weights.sum())
        return from_variance(
            np.average(self.values, weights=weights), influence @ influence, trials_if_perfect
        )


def f1(targets: np.ndarray, present: np.ndarray) -> Ratios:
    has, given = targets == 1, present & (targets != UNKNOWN)
    return Ratios.of(has & given, (has.astype(np.float32) + given) / 2)


def balanced_accuracies(targets: np.ndarray, present: np.ndarray) -> Ratios:
    """Returns the mean of each label's recall and of its recall of the pictures without it."""
    has, lacks = targets == 1, targets == 0
    sensitivity, specificity = Ratios.of(has & present, has), Ratios.of(lacks & ~present, lacks)
    share = np.where(lacks.any(axis=0), 0.5, 1)
    return Ratios(
        *(share * one + (1 - share) * other for one, other in zip(sensitivity, specificity, strict=True))
    )


def paired_difference(targets: np.ndarray, candidate: np.ndarray, version: np.ndarray) -> Difference | None:
    """Compares two models' labels by the mean F1, with a Wald interval from the jackknife."""
    if not (counts := (targets == 1).any(axis=0)).any():
        return None
    ours, theirs = (f1(targets[:, counts], present[:, counts]) for present in (candidate, version))
    half_width = Z * float(
        np.linalg.norm((ours.jackknife_influence - theirs.jackknife_influence).mean(axis=1))
    )
    new, old = float(ours.values.mean()), float(theirs.values.mean())
    return Difference(candidate=new, version=old, low=new - old - half_width, high=new - old + half_width)


def best_thresholds(targets: np.ndarray, probabilities: np.ndarray) -> tuple[float, ...]:
    """Returns half of the best F1 that each label reaches, or 0.5 for one without pictures.

    That is the best threshold for F1 if probabilities are calibrated (Lipton and others, 2014). The score
    of the picture at which F1 peaks would move far more from one sample to the next.
    """
    ordered = np.take_along_axis(targets, np.argsort(-probabilities, axis=0, kind="stable"), axis=0)
    hits, given = (ordered == 1).cumsum(axis=0), (ordered != UNKNOWN).cumsum(axis=0)
    best = (2 * hits / np.maximum(given + (targets == 1).sum(axis=0), 1)).max(axis=0, initial=0)
    return tuple(np.where(best > 0, best / 2, 0.5).round(6).tolist())


def measure(
    classes: Sequence[str], targets: np.ndarray, present: np.ndarray, probabilities: np.ndarray
) -> Scores:
    """Gives all but the accuracy, which depends on more than the labels."""
    from sklearn.metrics import average_precision_score

    has, is_known = targets == 1, targets != UNKNOWN
    given = present & is_known
    support, named, hits = (each.sum(axis=0) for each in (has, given, has & given))
    if not (tested := np.flatnonzero(support).tolist()):
        return Scores(pictures=len(targets), not_finite=0)
    columns = ((at, probabilities[:, at], has[:, at], targets[:, at] == 0) for at in tested)
    areas, mean_area = areas_under_roc(columns, len(targets))
    precisions = {
        at: average_precision_score(has[is_known[:, at], at], probabilities[is_known[:, at], at])
        for at in tested
    }
    ratios = {
        "precision": Ratios.of(has & given, given),
        "recall": Ratios.of(has & given, has),
        "f1": f1(targets, present),
    }
    effective_sample_size = min(len(tested) ** 2 / (1 / support[tested]).sum(), len(targets))
    macro, weighted = (
        Averages(**{name: each.mean(weights, effective_sample_size) for name, each in ratios.items()})
        for weights in (support > 0, support)
    )
    variance = sum(value * (1 - value) / support[at] for at, value in precisions.items()) / len(tested) ** 2
    return Scores(
        pictures=len(targets),
        not_finite=0,
        balanced_accuracy=balanced_accuracies(targets, present).mean(support > 0, effective_sample_size),
        auc=mean_area,
        average_precision=from_variance(
            float(np.mean([*precisions.values()])), variance, effective_sample_size
        ),
        macro=macro,
        weighted=weighted,
        classes={
            classes[at]: ClassScores(
                pictures=int(support[at]),
                precision=proportion(hits[at], named[at]),
                recall=wilson(hits[at] / support[at], support[at]),
                f1=f1_of(hits[at], support[at] + named[at] - hits[at]),
                auc=areas.get(at),
                average_precision=wilson(precisions[at], support[at]),
            )
            for at in tested
        },
        calibration=calibration_of(probabilities[is_known], has[is_known]),
        chance=_chance(targets, present),
    )


def _chance(targets: np.ndarray, present: np.ndarray) -> Chance:
    """Runs a permutation test against chance. It permutes whole predictions, to keep labels correlated."""
    random = np.random.default_rng(0)
    some = random.permutation(len(targets))[:_PERMUTED_PICTURES]
    has, lacks = targets[some] == 1, targets[some] == 0
    weights = has / np.maximum(has.sum(axis=0), 1) - lacks / np.maximum(lacks.sum(axis=0), 1)
    weights *= has.any(axis=0) & lacks.any(axis=0)
    gains, pictures = weights @ present[some].T, np.arange(len(some))  # For each picture, of each answer.
    as_good = sum(
        gains[pictures, random.permutation(pictures)].sum() >= gains.trace() - 1e-9
        for _ in range(_PERMUTATIONS)
    )
    return Chance(balanced_accuracy=0.5, p_value=(as_good + 1) / (_PERMUTATIONS + 1))
