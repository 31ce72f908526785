"""What the server tells Prometheus."""

import math
from collections import deque
from functools import partial

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from imagepipeline.inference.drift import Tally
from imagepipeline.inference.model import Model, Prediction, words_in
from imagepipeline.serve.following import Follower

WINDOW = 1000
"""The figures on drift are of this many pictures, the newest that the current version has answered."""


class Metrics:
    def __init__(self, follower: Follower) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="imagepipeline", registry=self.registry)
        gauge = partial(Gauge, namespace="imagepipeline", registry=self.registry)
        histogram = partial(Histogram, namespace="imagepipeline", registry=self.registry)
        self.requests = counter("requests", "Requests to predict or explain, by their status.", ["status"])
        self.predictions = counter("predictions", "Pictures that got a label.", ["version", "label"])
        self.unreadable = counter("unreadable_pictures", "Pictures that got an error.")
        self.seconds = histogram("request_seconds", "How long an answered request to predict took.")
        self.batches = histogram("batch_pictures", "Pictures in a batch.", buckets=[2**n for n in range(10)])
        self.in_progress = gauge("requests_in_progress", "Requests that were let in and have no answer yet.")
        gauge("version", "The version that answers.").set_function(lambda: follower.model.version)
        gauge("stale", "1 while the store or a newer version cannot be read.").set_function(
            lambda: follower.trouble is not None
        )
        self._follower = follower
        self._recent: deque[tuple[int, float]] = deque(maxlen=WINDOW)
        self._novel = gauge("novel", "The share of the recent pictures that were novel. Validation has 0.05.")
        self._drift = gauge("drift", "1 while the recent pictures are less familiar than validation's.")
        self._shares = gauge("validation_share", "Each class's share of the validation pictures.", ["label"])

    def count(self, model: Model, predictions: list[Prediction]) -> None:
        for each in predictions:
            if "error" in each:
                self.unreadable.inc()
                continue
            for word in words_in(each):
                self.predictions.labels(model.version, word).inc()
            if each["novelty"] is not None:
                self._recent.append((model.version, each["novelty"]))

    def as_text(self) -> bytes:
        model = self._follower.model
        tally = Tally(model.validation_pictures)
        tally.add(np.array([novelty for version, novelty in self._recent if version == model.version]))
        self._novel.set(tally.novel if tally.pictures else math.nan)
        self._drift.set(tally.has_drifted)
        self._shares.clear()
        for label, count in zip(model.classes, model.validation_counts or (), strict=False):
            self._shares.labels(label).set(count / model.validation_pictures)
        return generate_latest(self.registry)
