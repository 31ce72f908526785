"""What to try next, from the opinions of models that had not seen the pictures. None is a test picture."""

import numpy as np

from imagepipeline.tasks.intervals import wilson
from imagepipeline.tasks.opinions import Opinions
from imagepipeline.tasks.probe import FOLDS, FOLDS_LEARNT_FROM
from imagepipeline_data.storage.documents import Json

_ROWS = 8
_GOOD_RECALL = 0.95


def what_to_try(opinions: Opinions) -> Json:
    return {**_curve(opinions), "classes": _weak_classes(opinions), "pairs": _twins(opinions)}


def _curve(opinions: Opinions) -> Json:
    gains = [gain for row in range(1, len(opinions.odds)) if (gain := opinions.gain(row, row - 1))]
    if not gains:
        return {"curve": [], "gain": None}
    labels = [round(opinions.odds.shape[1] * folds / FOLDS) for folds in FOLDS_LEARNT_FROM]
    scores, last = [gains[0].version, *(gain.candidate for gain in gains)], gains[-1]
    return {
        "curve": list(zip(labels, scores, strict=True)),
        "gain": {"value": last.value, "low": last.low, "high": last.high},
    }


def _weak_classes(opinions: Opinions) -> list[Json]:
    counts, recalls = opinions.recalls()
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
    shares = opinions.twins()
    pairs: list[Json] = [
        {"labels": [opinions.classes[one], opinions.classes[other]], "shares": [share, shares[other, one]]}
        for (one, other), share in shares.items()
        if one < other and (other, one) in shares
    ]
    return sorted(pairs, key=lambda pair: -min(pair["shares"]))[:_ROWS]
