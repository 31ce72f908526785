"""Pictures that a model did not train on, and what they settle: its temperature and its scale of novelty."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.caches import scores_kept
from imagepipeline.artifacts.novelty import Novelty
from imagepipeline.tasks import task_of
from imagepipeline.tasks.learning import Calibrator
from imagepipeline.training.examples import Examples, sample_of
from imagepipeline.training.novelty import fit_novelty, ranked_among, ranks_of
from imagepipeline_data.cache import crc32s

FOLDS = 5
_NOVELTY_SAMPLE = 4096
_RANKED_AT_ONCE = 1024
_FEATURE_BYTES = 128 << 20

Features = Callable[[Examples], Iterator[np.ndarray]]
"""Yields the backbone's features, in blocks."""


def folds_of(rows: pa.Table, count: int = FOLDS) -> np.ndarray:
    """Returns each picture's fold: a hash of its group, so that it never changes and relatives share it."""
    return crc32s(pc.coalesce(rows["duplicate_group"], rows["sha1"])).astype(int) % count


class HeldOut(NamedTuple):
    """The validation split, or training pictures with the logits of heads that left out their fold."""

    examples: Examples
    logits: np.ndarray
    is_out_of_fold: bool = False


class Tuning(NamedTuple):
    calibrator: Calibrator
    novelty: Novelty
    out_of_fold: pa.Table | None
    """The calibrated predictions, if they are out of fold."""


def tune(task: str, fitted: Examples, held_out: HeldOut, features: Features, feature_width: int) -> Tuning:
    """`fitted` has what the model trained on."""
    learning, (examples, logits, is_out_of_fold) = task_of(task).learning, held_out
    calibrator, most = learning.calibrate(examples.labels, logits), rows_in_memory(feature_width)
    sample = fitted.take(sample_of(fitted.strata, min(most, _NOVELTY_SAMPLE), evenly=True))
    points = np.concatenate(list(features(sample)))
    novelty = fit_novelty(points, sample.strata)

    if is_out_of_fold:
        # A class's mean and covariance lie close to the pictures that gave them, so each fold gets its own.
        folds, sampled, distances = folds_of(examples.rows), folds_of(sample.rows), np.empty(len(examples))
        for fold in np.unique(folds):
            others, own = (sampled != fold) | (sampled == fold).all(), np.flatnonzero(folds == fold)
            without = fit_novelty(points[others], sample.strata[others])
            distances[own] = np.concatenate(list(map(without.distances, features(examples.take(own)))))
    else:
        examples = (examples if len(examples) else fitted).first(min(most, _NOVELTY_SAMPLE))
        distances = np.concatenate(list(map(novelty.distances, features(examples))))
    novelty = ranked_among(novelty, distances, learning.counts(examples.labels, logits.shape[1]))

    if not is_out_of_fold:
        return Tuning(calibrator, novelty, None)
    predictions = prediction_table(task, examples, calibrator(logits), ranks_of(novelty, distances))
    return Tuning(calibrator, novelty, predictions)


def prediction_table(task: str, examples: Examples, logits: np.ndarray, novelty: np.ndarray) -> pa.Table:
    """Returns each picture's likeliest `classes`, with their `scores`, and its `novelty`."""
    kept, ranked, scores = scores_kept(task, logits.shape[1]), [], []
    for block in np.split(logits, range(_RANKED_AT_ONCE, len(logits), _RANKED_AT_ONCE)):
        probabilities = task_of(task).learning.probabilities(block)
        best = np.argsort(-probabilities, axis=1, kind="stable")[:, :kept].astype(np.int32)
        offsets = np.arange(len(best) + 1, dtype=np.int32) * kept
        ranked.append(pa.ListArray.from_arrays(offsets, best.ravel()))
        scores.append(pa.ListArray.from_arrays(offsets, np.take_along_axis(probabilities, best, 1).ravel()))
    return pa.table(
        {
            "sha1": examples.rows["sha1"],
            "classes": pa.concat_arrays(ranked),
            "scores": pa.concat_arrays(scores).cast(pa.list_(pa.float32())),
            "novelty": novelty.astype(np.float32),
        }
    )


def rows_in_memory(feature_width: int) -> int:
    """Returns how many pictures' features may be held at once."""
    return max(_FEATURE_BYTES // (4 * feature_width), 1)
