"""What each process of an evaluation or a scoring does: predict for its share of the pictures."""

import numpy as np

from imagepipeline.artifacts.caches import encode_ranking, feature_cache, prediction_cache
from imagepipeline.artifacts.classifier import HEAD, Classifier
from imagepipeline.launch import Task, Topology
from imagepipeline.model import features
from imagepipeline.model.devices import claim_devices
from imagepipeline.model.forward import HEAD_BATCH, forward
from imagepipeline.model.network import load_model, shared_model
from imagepipeline_data.cache import Sha1s
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import read_table


def predict(task: Task, topology: Topology) -> None:
    claim_devices(task.run.job, topology)
    store, embedded = task.run.store, 0
    for folder, request in task.arguments["parts"]:
        sha1s = read_table(store / request)["sha1"]
        embedded += _predict_share(store, Classifier.open(store / folder), sha1s, topology)
    payloads = task.gather(topology, "predicted", {"embedded": embedded})
    if topology.is_chief:
        store.build(task.output, lambda _: {"embedded": sum(each["embedded"] for each in payloads)})


def _predict_share(store: Store, classifier: Classifier, sha1s: Sha1s, topology: Topology) -> int:
    """Returns how many pictures went through a backbone."""
    predictions = prediction_cache(store, classifier)
    wanted = features.missing_share(predictions, sha1s, topology)
    if not len(wanted):
        return 0
    if key := classifier.backbone_key:
        # The same process has the same share of both passes, so it waits for nobody in between.
        embedded = features.embed_share(
            store,
            lambda: shared_model(classifier).get_layer("backbone"),
            key,
            classifier.recipe,
            wanted,
            topology,
        )
        cache = feature_cache(store, key)
        rows = features.rows_as_stored(cache, wanted)
        vectors = (np.frombuffer(value, np.float32) for value in cache.read(rows))
        outputs = features.named(rows, forward(load_model(classifier, HEAD), vectors, HEAD_BATCH))
    else:
        embedded = len(wanted)
        outputs = features.pass_pictures(
            store, shared_model(classifier), classifier.identity, classifier.recipe, wanted
        )
    features.fill(predictions, "Predicting", len(wanted), outputs, encode_ranking)
    return embedded
