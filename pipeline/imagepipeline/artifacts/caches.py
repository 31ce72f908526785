"""The caches of what models make of pictures: a backbone's features, and a classifier's predictions."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline_data.cache import SEGMENT, Cache, Sha1s
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.damage import Missing

_LOST_SEGMENT = "0" * 32 + SEGMENT
_MOST_CLASSES = 20
RANKED = np.dtype([("class", "<i4"), ("score", "<f4")])


def feature_cache(store: Store, backbone_key: str) -> Cache:
    """Returns a backbone's cache, whose values are vectors of float32."""
    return Cache(store, layout.FEATURES.at(store, backbone_key))


def prediction_cache(store: Store, classifier: Classifier) -> Cache:
    """Values are records of `prediction_type`."""
    return Cache(store, layout.PREDICTIONS.at(store, key_of(classifier.identity, classifier.temperature)))


def stored_rows(cache: Cache, sha1s: Sha1s, facts: Sequence[str] = ()) -> pa.Table:
    """The index rows of values that an earlier step has stored, in the order given."""
    rows = cache.find(sha1s, facts)
    if lost := rows["sha1"].null_count:
        # Which segment held them is not known any more, so the error stands for all that have gone.
        raise Missing(f"{cache.folder} has lost {lost} of its entries.", (cache.folder / _LOST_SEGMENT).uri)
    return rows


def scores_kept(task: str, classes: int) -> int:
    """Of classes that exclude each other, only the likeliest matter."""
    return min(classes, _MOST_CLASSES) if labelling_of(task).is_exclusive else classes


def prediction_type(classifier: Classifier) -> np.dtype:
    """A picture's likeliest classes with their probabilities, best first, and then its novelty if any."""
    ranked = ("ranked", RANKED, (scores_kept(classifier.task, len(classifier.classes)),))
    return np.dtype([ranked, ("novelty", "<f4")] if classifier.has_novelty else [ranked])


def encode_prediction(probabilities: np.ndarray, novelty: float | None, task: str = "single_label") -> bytes:
    best = np.argsort(-probabilities, kind="stable")[: scores_kept(task, len(probabilities))]
    ranked = np.empty(len(best), RANKED)
    ranked["class"], ranked["score"] = best, probabilities[best]
    return ranked.tobytes() + (b"" if novelty is None else np.array(novelty, "<f4").tobytes())
