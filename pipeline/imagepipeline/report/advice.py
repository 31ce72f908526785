"""What to try next, from out-of-fold predictions. None is a test picture."""

import numpy as np

from imagepipeline.model.ladder import next_rung
from imagepipeline.spec import Job
from imagepipeline.tasks.intervals import wilson
from imagepipeline.tasks.out_of_fold import OutOfFoldPredictions
from imagepipeline.tasks.probe import FOLDS, FOLDS_LEARNT_FROM
from imagepipeline_data.storage.documents import Json

_ROWS = 8
_GOOD_RECALL = 0.95


def what_to_try(out_of_fold: OutOfFoldPredictions) -> Json:
    return {
        **_curve(out_of_fold),
        "classes": _weak_classes(out_of_fold),
        "pairs": _confused_pairs(out_of_fold),
    }


def backbone_to_try(job: Job) -> Json | None:
    """Returns the ladder's next rung, with the options that move the job there. None at the top."""
    if rung := next_rung(job):
        return rung._asdict() | {
            "options": " ".join(f"--set {key}={text}" for key, text in rung.choices(job))
        }
    return None


def _curve(out_of_fold: OutOfFoldPredictions) -> Json:
    gains = [gain for row in range(1, len(out_of_fold.odds)) if (gain := out_of_fold.gain(row, row - 1))]
    if not gains:
        return {"curve": [], "gain": None}
    labels = [round(out_of_fold.odds.shape[1] * folds / FOLDS) for folds in FOLDS_LEARNT_FROM]
    scores, last = [gains[0].version, *(gain.candidate for gain in gains)], gains[-1]
    return {
        "curve": list(zip(labels, scores, strict=True)),
        "gain": {"value": last.value, "low": last.low, "high": last.high},
    }


def _weak_classes(out_of_fold: OutOfFoldPredictions) -> list[Json]:
    counts, recalls = out_of_fold.recalls()
    if not counts.any():
        return []
    is_weak = (counts > 0) & (recalls[-1] < min(recalls[-1, counts > 0].mean(), _GOOD_RECALL))
    return [
        {
            "label": out_of_fold.classes[at],
            "pictures": int(counts[at]),
            "recall": wilson(recalls[-1, at], counts[at]).as_json(),
            "gain": float(recalls[-1, at] - recalls[-2, at]) if len(recalls) > 1 else None,
        }
        for at in sorted(np.flatnonzero(is_weak).tolist(), key=lambda at: recalls[-1, at])[:_ROWS]
    ]


def _confused_pairs(out_of_fold: OutOfFoldPredictions) -> list[Json]:
    shares = out_of_fold.confused_pairs()
    pairs: list[Json] = [
        {
            "labels": [out_of_fold.classes[one], out_of_fold.classes[other]],
            "shares": [share, shares[other, one]],
        }
        for (one, other), share in shares.items()
        if one < other and (other, one) in shares
    ]
    return sorted(pairs, key=lambda pair: -min(pair["shares"]))[:_ROWS]
