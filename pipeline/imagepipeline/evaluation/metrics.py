"""Scores on one set of test pictures, each with its 95% interval.

Averages run over the classes that have test pictures. The values equal scikit-learn's, which has no
intervals to offer.
"""

import numpy as np

from imagepipeline.artifacts.metrics import (
    Averages,
    Calibration,
    CalibrationBin,
    Cell,
    Chance,
    ClassScores,
    Estimate,
    Scores,
)
from imagepipeline.evaluation.answers import Answers
from imagepipeline.evaluation.intervals import from_variance, proportion, wilson

_RESAMPLES = 400
_CALIBRATION_BINS = 10
_DEALS = 4000


def measure(answers: Answers) -> Scores:
    not_finite = int((answers.confidence == 0).sum())
    if not len(answers):
        return Scores(pictures=0, not_finite=not_finite)
    cells, counts = np.unique(np.stack([answers.truth, answers.predicted]), axis=1, return_counts=True)
    hits, support, named = _totals(cells, counts, len(answers.words))
    areas, macro_area = _areas_under_roc(answers, support)
    macro, weighted = _averages_with_intervals(cells, counts, len(answers.words))
    return Scores(
        pictures=len(answers),
        not_finite=not_finite,
        accuracy=proportion(hits.sum(), len(answers)),
        balanced_accuracy=macro.recall,
        auc=macro_area,
        macro=macro,
        weighted=weighted,
        classes={
            answers.classes[at]: ClassScores(
                pictures=int(support[at]),
                precision=proportion(hits[at], named[at]),
                recall=wilson(hits[at] / support[at], support[at]),
                f1=_f1(hits[at], support[at] + named[at] - hits[at]),
                auc=areas.get(at),
            )
            for at in np.flatnonzero(support).tolist()
        },
        confusion=[
            Cell(label=answers.classes[truth], predicted=answers.words[predicted], pictures=count)
            for (truth, predicted), count in zip(cells.T.tolist(), counts.tolist(), strict=True)
        ],
        calibration=_calibration(answers),
        chance=_chance(macro.recall.value, support, named),
    )


def _totals(cells: np.ndarray, counts: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each class: pictures that are right, that belong to it, and that were named as it."""
    truth, predicted = cells
    hits = np.bincount(truth, counts * (truth == predicted), classes)
    return hits, np.bincount(truth, counts, classes), np.bincount(predicted, counts, classes)


def _averages(cells: np.ndarray, counts: np.ndarray, classes: int) -> np.ndarray:
    """Macro and weighted, by precision, recall and F1."""
    hits, support, named = _totals(cells, counts, classes)
    each = hits / np.maximum([named, support, (support + named) / 2], 0.5)
    return np.array([np.average(each, axis=1, weights=weights) for weights in (support > 0, support)])


def _averages_with_intervals(cells: np.ndarray, counts: np.ndarray, classes: int) -> list[Averages]:
    """Macro and weighted. Resampling the matrix's cells is resampling the pictures, but far cheaper."""
    random, pictures = np.random.default_rng(0), int(counts.sum())
    draws = (random.multinomial(pictures, counts / pictures) for _ in range(_RESAMPLES))
    variances = np.var([_averages(cells, draw, classes) for draw in draws], axis=0)
    values = _averages(cells, counts, classes)
    support = _totals(cells, counts, classes)[1]
    worth = (support > 0).sum() ** 2 / (1 / support[support > 0]).sum(), pictures
    return [
        Averages(
            **{
                metric: from_variance(values[row, column], variances[row, column], trials)
                for column, metric in enumerate(("precision", "recall", "f1"))
            }
        )
        for row, trials in enumerate(worth)
    ]


def _chance(balanced_accuracy: float, support: np.ndarray, named: np.ndarray) -> Chance:
    """Deals out answers at random, each as often as the model gives it. A formula fails on small classes."""
    sizes, shares = support[support > 0].astype(int), (named / named.sum())[support > 0]
    random = np.random.default_rng(0)
    dealt = sum(
        random.binomial(size, share, _DEALS) / size for size, share in zip(sizes, shares, strict=True)
    )
    as_good = np.count_nonzero(dealt / len(sizes) >= balanced_accuracy - 1e-9)
    return Chance(balanced_accuracy=shares.mean(), p_value=(as_good + 1) / (_DEALS + 1))


def _f1(hits: float, union: float) -> Estimate:
    """F1 rises with the share of hits among the pictures that either side puts in the class."""
    overlap = wilson(hits / union, union)
    return Estimate(**{end: 2 * share / (1 + share) for end, share in overlap})


def _areas_under_roc(answers: Answers, support: np.ndarray) -> tuple[dict[int, Estimate], Estimate | None]:
    """Each class against the rest, and their mean, with DeLong's variance."""
    areas, influence = {}, np.zeros(len(answers))
    for at in np.flatnonzero((support > 0) & (support < len(answers))).tolist():
        scores, inside = answers.score_of(at), answers.truth == at
        beats = _share_below(scores[~inside], scores[inside])
        beaten = 1 - _share_below(scores[inside], scores[~inside])
        area, pull = beats.mean(), np.empty(len(answers))
        pull[inside], pull[~inside] = (beats - area) / len(beats), (beaten - area) / len(beaten)
        areas[at] = from_variance(area, float(pull @ pull), min(len(beats), len(beaten)))
        influence += pull
    if not areas:
        return {}, None
    mean = float(np.mean([area.value for area in areas.values()]))
    return areas, from_variance(mean, float(influence @ influence) / len(areas) ** 2, len(answers))


def _share_below(others: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns the share of `others` that lie below each score. A tie counts as half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(others))


def _calibration(answers: Answers) -> Calibration:
    """Holds the probabilities against the truth. No threshold changes those."""
    right = answers.likeliest == answers.truth
    positions = np.minimum((answers.confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    bins, error = [], 0.0
    for position in np.unique(positions):
        inside = positions == position
        pictures, hits = int(inside.sum()), int(right[inside].sum())
        confidence = float(answers.confidence[inside].mean())
        bins.append(
            CalibrationBin(
                pictures=pictures, confidence=confidence, accuracy=wilson(hits / pictures, pictures)
            )
        )
        error += abs(confidence * pictures - hits) / len(answers)
    return Calibration(bins=bins, error=error)
