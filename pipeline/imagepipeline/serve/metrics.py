"""What the server tells Prometheus."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from imagepipeline.serve.following import Follower


class Metrics:
    def __init__(self, follower: Follower) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="imagepipeline", registry=self.registry)
        gauge = partial(Gauge, namespace="imagepipeline", registry=self.registry)
        histogram = partial(Histogram, namespace="imagepipeline", registry=self.registry)
        self.requests = counter("requests", "Requests to predict, by their status.", ["status"])
        self.predictions = counter("predictions", "Pictures that got a label.", ["version", "label"])
        self.unreadable = counter("unreadable_pictures", "Pictures that got an error.")
        self.seconds = histogram("request_seconds", "How long an answered request took.")
        self.batches = histogram("batch_pictures", "Pictures in a batch.", buckets=[2**n for n in range(10)])
        self.in_progress = gauge("requests_in_progress", "Requests that were let in and have no answer yet.")
        gauge("version", "The version that answers.").set_function(lambda: follower.model.version)
        gauge("stale", "1 while the store or a newer version cannot be read.").set_function(
            lambda: follower.trouble is not None
        )
