"""What to try next, from the opinions of models that had not seen the pictures. None is a test picture."""

import numpy as np

from imagepipeline.evaluation.comparison import paired_difference
from imagepipeline.evaluation.intervals import wilson
from imagepipeline.evaluation.probe import FOLDS, FOLDS_LEARNT_FROM
from imagepipeline.evaluation.suspects import Opinions
from imagepipeline_data.storage.documents import Json

_ROWS = 8
_GOOD_RECALL = 0.95
_MUTUAL_SHARE, _MUTUAL_PICTURES = 0.2, 3
"""Two classes may be one if each is taken for the other this often."""


def what_to_try(opinions: Opinions) -> Json:
    return {**_curve(opinions), "classes": _weak_classes(opinions), "pairs": _twins(opinions)}


def _recalls(opinions: Opinions) -> tuple[np.ndarray, np.ndarray]:
    """Each class's pictures, and a row of recalls for each number of labels."""
    counts = np.bincount(opinions.truth, minlength=len(opinions.classes))
    hits = [np.bincount(opinions.truth, right, len(counts)) for right in opinions.right]
    return counts, np.array(hits) / np.maximum(counts, 1)


def _curve(opinions: Opinions) -> Json:
    if len(opinions.right) < 2:
        return {"curve": [], "gain": None}
    counts, recalls = _recalls(opinions)
    labels = [round(len(opinions.truth) * folds / FOLDS) for folds in FOLDS_LEARNT_FROM]
    gain = paired_difference(opinions.truth, opinions.right[-1], opinions.right[-2])
    return {
        "curve": list(zip(labels, recalls[:, counts > 0].mean(axis=1).tolist(), strict=True)),
        "gain": gain and {"value": gain.value, "low": gain.low, "high": gain.high},
    }


def _weak_classes(opinions: Opinions) -> list[Json]:
    counts, recalls = _recalls(opinions)
    if not counts.any():
        return []
    is_weak = (counts > 0) & (recalls[-1] < min(recalls[-1, counts > 0].mean(), _GOOD_RECALL))
    return [
        {
            "label": opinions.classes[at],
            "pictures": int(counts[at]),
            "recall": wilson(recalls[-1, at], counts[at]).as_json(),
            "gain": float(recalls[-1, at] - recalls[-2, at]) if len(recalls) > 1 else None,
        }
        for at in sorted(np.flatnonzero(is_weak).tolist(), key=lambda at: recalls[-1, at])[:_ROWS]
    ]


def _twins(opinions: Opinions) -> list[Json]:
    counts, doubted = np.bincount(opinions.truth), opinions.odds[-1] > 0
    cells, sizes = np.unique(
        np.stack([opinions.truth, opinions.others])[:, doubted], axis=1, return_counts=True
    )
    shares = {
        (one, other): size / counts[one]
        for (one, other), size in zip(cells.T.tolist(), sizes.tolist(), strict=True)
        if size >= max(_MUTUAL_PICTURES, _MUTUAL_SHARE * counts[one])
    }
    pairs: list[Json] = [
        {"labels": [opinions.classes[one], opinions.classes[other]], "shares": [share, shares[other, one]]}
        for (one, other), share in shares.items()
        if one < other and (other, one) in shares
    ]
    return sorted(pairs, key=lambda pair: -min(pair["shares"]))[:_ROWS]
