"""Scores on one set of test pictures, each with its 95% interval.

Averages run over the classes that have test pictures. The values equal scikit-learn's, which has no
intervals to offer.
"""

from collections.abc import Callable, Sequence

import numpy as np

from imagepipeline.artifacts.metrics import Averages, Cell, Chance, ClassScores, Scores
from imagepipeline.tasks.curves import areas_under_roc
from imagepipeline.tasks.intervals import f1_of, from_variance, proportion, wilson

_RESAMPLES = 400
_NUMBERS_AT_ONCE = 100_000
_SIMULATIONS = 4000


def measure(
    labels: Sequence[str], truth: np.ndarray, predicted: np.ndarray, score_of: Callable[[int], np.ndarray]
) -> Scores:
    """`truth` and `predicted` have positions in `labels`."""
    cells, counts = np.unique(np.stack([truth, predicted]), axis=1, return_counts=True)
    hits, support, named = _totals(cells, counts, len(labels))
    columns = ((at, score_of(at), truth == at, truth != at) for at in np.flatnonzero(support).tolist())
    areas, macro_area = areas_under_roc(columns, len(truth))
    macro, weighted = _averages_with_intervals(cells, counts, len(labels))
    return Scores(
        pictures=len(truth),
        not_finite=0,
        accuracy=proportion(hits.sum(), len(truth)),
        balanced_accuracy=macro.recall,
        auc=macro_area,
        macro=macro,
        weighted=weighted,
        classes={
            labels[at]: ClassScores(
                pictures=int(support[at]),
                precision=proportion(hits[at], named[at]),
                recall=wilson(hits[at] / support[at], support[at]),
                f1=f1_of(hits[at], support[at] + named[at] - hits[at]),
                auc=areas.get(at),
            )
            for at in np.flatnonzero(support).tolist()
        },
        confusion=[
            Cell(label=labels[row], predicted=labels[column], pictures=count)
            for (row, column), count in zip(cells.T.tolist(), counts.tolist(), strict=True)
        ],
        chance=_chance(macro.recall.value, support, named),
    )


def _totals(cells: np.ndarray, counts: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each class: pictures that are right, that belong to it, and that were named as it.

    `counts` may have a row for each of several resamples, and each total then has one too.
    """
    (truth, predicted), rows = cells, np.atleast_2d(counts)
    starts = classes * np.arange(len(rows))[:, None]

    def total(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sums = np.bincount((starts + labels).ravel(), weights.ravel(), classes * len(rows))
        return sums.reshape(*counts.shape[:-1], classes)

    return total(truth, rows * (truth == predicted)), total(truth, rows), total(predicted, rows)


def _averages(cells: np.ndarray, counts: np.ndarray, classes: int) -> np.ndarray:
    """Returns rows for the macro and the weighted average, with columns for precision, recall and F1."""
    hits, support, named = _totals(cells, counts, classes)
    each = hits / np.maximum([named, support, (support + named) / 2], 0.5)
    return np.array([(each * weights).sum(-1) / weights.sum(-1) for weights in (support > 0, support)])


def _averages_with_intervals(cells: np.ndarray, counts: np.ndarray, classes: int) -> list[Averages]:
    """Returns the macro and the weighted averages, with variances from the bootstrap.

    Resampling the matrix's cells is resampling the pictures, but far cheaper.
    """
    random, pictures = np.random.default_rng(0), int(counts.sum())
    at_once = max(1, _NUMBERS_AT_ONCE // max(len(counts), classes))
    sizes = (min(at_once, _RESAMPLES - done) for done in range(0, _RESAMPLES, at_once))
    draws = (random.multinomial(pictures, counts / pictures, size) for size in sizes)
    variances = np.concatenate([_averages(cells, each, classes) for each in draws], axis=-1).var(axis=-1)
    values = _averages(cells, counts, classes)
    support = _totals(cells, counts, classes)[1]
    effective_sample_sizes = (support > 0).sum() ** 2 / (1 / support[support > 0]).sum(), pictures
    return [
        Averages(
            **{
                metric: from_variance(values[row, column], variances[row, column], trials)
                for column, metric in enumerate(("precision", "recall", "f1"))
            }
        )
        for row, trials in enumerate(effective_sample_sizes)
    ]


def _chance(balanced_accuracy: float, support: np.ndarray, named: np.ndarray) -> Chance:
    """Runs a Monte Carlo test against guessing each class as often as the model predicts it.

    A normal approximation fails on small classes.
    """
    sizes, shares = support[support > 0].astype(int), (named / named.sum())[support > 0]
    random = np.random.default_rng(0)
    summed_recalls = sum(
        random.binomial(size, share, _SIMULATIONS) / size for size, share in zip(sizes, shares, strict=True)
    )
    as_good = np.count_nonzero(summed_recalls / len(sizes) >= balanced_accuracy - 1e-9)
    return Chance(balanced_accuracy=shares.mean(), p_value=(as_good + 1) / (_SIMULATIONS + 1))
