"""What each process of an evaluation or a scoring does: predict for its share of the pictures."""

import logging
from collections.abc import Iterator

import numpy as np

from imagepipeline.artifacts.caches import encode_prediction, feature_cache, prediction_cache
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.conversions import onnx_of
from imagepipeline.launch import LaunchSpec, Topology
from imagepipeline.launch.devices import driver_cards
from imagepipeline.runtime import features
from imagepipeline.runtime.passes import ClassifierPasses, Hardware
from imagepipeline.spec import Job
from imagepipeline_data.cache import Sha1s
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import read_table

log = logging.getLogger(__name__)


def predict(task: LaunchSpec, topology: Topology) -> None:
    store, embedded, parts = task.run.store, 0, task.arguments["parts"]
    classifiers = [Classifier.open(store / folder) for folder, _ in parts]
    converted = [onnx_of(classifier, store) for classifier in classifiers]
    hardware = hardware_for(task.run.job, topology, all(converted))
    for classifier, onnx, (_, request) in zip(classifiers, converted, parts, strict=True):
        sha1s = read_table(store / request)["sha1"]
        embedded += _predict_share(store, ClassifierPasses(classifier, onnx, hardware), sha1s, topology)
    payloads = task.gather(topology, "predicted", {"embedded": embedded})
    if topology.is_chief:
        store.build(task.output, lambda _: {"embedded": sum(each["embedded"] for each in payloads)})


def hardware_for(job: Job, topology: Topology, is_converted: bool) -> Hardware:
    """TensorFlow takes seconds to import, so it is asked only where it may have work."""
    cpu = Hardware(threads=job.train.threads.intra_op)
    asks_for_gpu = job.train.device == "gpu" or job.cluster.role(topology.role).gpus
    if is_converted and cpu.suits_openvino and not asks_for_gpu and not driver_cards():
        log.info("%s works on the CPU", topology.name)
        return cpu
    from imagepipeline.runtime.devices import claim_devices

    return Hardware(bool(claim_devices(job, topology)["gpus"]), cpu.threads)


def _predict_share(store: Store, passes: ClassifierPasses, sha1s: Sha1s, topology: Topology) -> int:
    """Returns how many pictures went through a backbone."""
    classifier, recipe = passes.classifier, passes.classifier.recipe
    predictions = prediction_cache(store, classifier)
    wanted = features.missing_share(predictions, sha1s, topology)
    if not len(wanted):
        return 0
    if key := classifier.backbone_key:
        # The same process has the same share of both passes, so it waits for nobody in between.
        embedded = features.embed_share(store, lambda: passes.backbone, key, recipe, wanted, topology)
        cache = feature_cache(store, key)
        rows = features.rows_as_stored(cache, wanted)
        vectors: Iterator[np.ndarray] = (np.frombuffer(value, np.float32) for value in cache.read(rows))
    else:
        embedded = len(wanted)
        rows, vectors = features.pass_pictures(store, passes.backbone, recipe, wanted)
    readings = features.named(rows, passes.read_features(vectors))
    features.fill(
        predictions,
        "Predicting",
        len(wanted),
        readings,
        lambda each: encode_prediction(*each, classifier.task),
    )
    return embedded
