"""How a prediction is kept: a picture's likeliest classes with their probabilities, best first."""

import numpy as np

from imagepipeline.model.classifier import Classifier
from imagepipeline_data.cache import Cache
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Store

MOST_CLASSES = 20
RANKED = np.dtype([("class", "<i4"), ("score", "<f4")])


def prediction_cache(store: Store, classifier: Classifier) -> Cache:
    """Values are arrays of `RANKED`. The temperature tells apart two trainings that had the same key."""
    return Cache(store, store / f"predictions/{key_of(classifier.key, classifier.temperature)}")


def ranked_width(classifier: Classifier) -> int:
    return min(len(classifier.classes), MOST_CLASSES)


def encode_ranking(probabilities: np.ndarray) -> bytes:
    best = np.argsort(-probabilities, kind="stable")[:MOST_CLASSES]
    ranked = np.empty(len(best), RANKED)
    ranked["class"], ranked["score"] = best, probabilities[best]
    return ranked.tobytes()
