"""What each process of an evaluation or a scoring does: predict for its share of the pictures."""

from collections.abc import Iterator

import numpy as np

from imagepipeline.artifacts.caches import encode_prediction, feature_cache, prediction_cache
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.launch import LaunchSpec, Topology
from imagepipeline.runtime import features
from imagepipeline.runtime.hardware import Hardware, devices_for
from imagepipeline.runtime.memory import log_peaks, with_peaks
from imagepipeline.runtime.runners import ClassifierRunner
from imagepipeline_data.cache import Sha1s
from imagepipeline_data.storage import Store


def predict(task: LaunchSpec, topology: Topology) -> None:
    job, store, embedded, parts = task.run.job, task.run.store, 0, task.arguments["parts"]
    with_features = task.arguments.get("with_features", False)
    classifiers = {folder: Classifier.open(store / folder) for folder, _ in parts}
    conversions = {folder: find_converted(classifier) for folder, classifier in classifiers.items()}
    devices = devices_for(job, topology, is_converted=all(conversions.values()))
    hardware = Hardware.of(job, devices)
    for folder, table in parts:
        runner = ClassifierRunner(classifiers[folder], conversions[folder], hardware)
        embedded += fill_caches(store, runner, task.run.handed_over(table)["sha1"], topology, with_features)
    log_peaks(topology.name, with_peaks(devices))
    payloads = task.gather(topology, "predicted", {"embedded": embedded})
    if topology.is_chief:
        store.build(task.output, lambda _: {"embedded": sum(each["embedded"] for each in payloads)})


def fill_caches(
    store: Store, runner: ClassifierRunner, sha1s: Sha1s, topology: Topology, with_features: bool
) -> int:
    """Predicts for this process's share of these pictures. Returns how many went through a backbone."""
    embedded = _embed_share(store, runner, sha1s, topology) if with_features else 0
    return embedded + _predict_share(store, runner, sha1s, topology, with_features)


def _embed_share(store: Store, runner: ClassifierRunner, sha1s: Sha1s, topology: Topology) -> int:
    key, recipe = runner.classifier.features_key, runner.classifier.recipe
    return features.embed_share(store, lambda: runner.backbone, key, recipe, sha1s, topology)


def _predict_share(
    store: Store, runner: ClassifierRunner, sha1s: Sha1s, topology: Topology, with_features: bool
) -> int:
    classifier, recipe = runner.classifier, runner.classifier.recipe
    predictions = prediction_cache(store, classifier)
    wanted = features.missing_share(predictions, sha1s, topology)
    if not len(wanted):
        return 0
    if classifier.backbone_key or with_features:
        # The same process has the same share of both passes, so it waits for nobody in between.
        embedded = _embed_share(store, runner, wanted, topology)
        cache = feature_cache(store, classifier.features_key)
        rows = features.rows_as_stored(cache, wanted)
        vectors: Iterator[np.ndarray] = (np.frombuffer(value, np.float32) for value in cache.read(rows))
    else:
        embedded = len(wanted)
        rows, vectors = features.pass_pictures(store, runner.backbone, recipe, wanted)
    outputs = features.named(rows, runner.predict_features(vectors))
    features.fill(
        predictions,
        "Predicting",
        len(wanted),
        outputs,
        lambda each: encode_prediction(*each, classifier.task),
    )
    return embedded
