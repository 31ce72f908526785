"""The network, a backbone under a head, and the files that hold it before and after training.

They use only layers of Keras and keras-hub, so they load where this package is not installed.
"""

import functools
import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from imagepipeline.artifacts.classifier import HEAD, MODEL, Classifier, key_of_weights
from imagepipeline.artifacts.exports import ARCHITECTURE, INITIAL_WEIGHTS
from imagepipeline.model import dinov2
from imagepipeline.tasks import task_of
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.outputs import Output

_NAMING_KEYS = ("name", "keras_history", "input_layers", "output_layers")
_IDLE_KEYS = ("trainable", "shared_object_id", "build_config", "compile_config", "seed")


def join(backbone: keras.Model, head: keras.Model) -> keras.Model:
    """Returns the network that takes pixels of 0 to 255 and gives logits."""
    pixels = keras.Input(backbone.input_shape[1:], name="pixels")
    return keras.Model(pixels, head(backbone(pixels)), name="network")


def save_network(network: keras.Model, folder: Location) -> None:
    dinov2.keep_trained_positions(network)
    (folder / ARCHITECTURE).write_bytes(network.to_json().encode())
    with folder.local_draft() as draft:
        network.save_weights(draft / INITIAL_WEIGHTS)


def load_network(folder: Location) -> keras.Model:
    """A new copy of what the export stage made. Its two layers are the models `backbone` and `head`."""
    export = Output.open(folder)
    with export.local_copy(INITIAL_WEIGHTS) as weights:
        return network_from(export.read_bytes(ARCHITECTURE), weights)


def network_from(architecture: bytes, weights: Path) -> keras.Model:
    network = keras.models.model_from_json(architecture)
    network.load_weights(weights)
    return network


def save_classifier(network: keras.Model, classifier: Classifier) -> None:
    backbone, head = network.get_layer("backbone"), network.get_layer("head")

    def calibrated(logits: keras.KerasTensor) -> keras.KerasTensor:
        logits = keras.layers.Rescaling(1 / classifier.temperature, name="temperature", dtype="float32")(
            logits
        )
        if classifier.corrections:
            factors, offsets = map(list, zip(*classifier.corrections, strict=True))
            logits = keras.layers.Rescaling(factors, offsets, name="corrections", dtype="float32")(logits)
        return task_of(classifier.task).learning.activation("probabilities")(logits)

    dinov2.keep_trained_positions(network)
    with classifier.folder.local_draft() as draft:
        pixels = keras.Input(classifier.recipe.shape, name="pixels")
        keras.Model(pixels, calibrated(head(backbone(pixels))), name="classifier").save(draft / MODEL)
        if classifier.backbone_key:
            features = keras.Input(backbone.output_shape[1:], name="features")
            keras.Model(features, calibrated(head(features)), name="classifier").save(draft / HEAD)
        weights = key_of_weights(draft / MODEL, classifier.classes)
    replace(classifier, weights=weights).describe()


def load_model(classifier: Classifier, name: str) -> keras.Model:
    with classifier.files.local_copy(name) as path:
        return keras.saving.load_model(path, compile=False)


@functools.lru_cache(maxsize=1)
def shared_model(classifier: Classifier) -> keras.Model:
    """Loads the model from pixels to probabilities. Stages in one process share it: leave it unchanged."""
    return load_model(classifier, MODEL)


def above_backbone(classifier: keras.Model) -> keras.Model:
    """Returns the rest of a classifier, from features to probabilities."""
    backbone = classifier.get_layer("backbone")
    rest = classifier.layers[classifier.layers.index(backbone) + 1 :]
    return keras.Sequential([keras.Input(backbone.output_shape[1:]), *rest])


def key_of_backbone(backbone: keras.Model, recipe: Recipe) -> str:
    """Names the features after what computes them, so that jobs with the same backbone share a cache."""
    digest = hashlib.sha256()
    for weight in backbone.weights:
        digest.update(weight.numpy().tobytes())
    return key_of(_anonymous(json.loads(backbone.to_json()), {}), digest.hexdigest(), recipe.key)


def _anonymous(config: Any, numbers: dict[str, int], *, is_name: bool = False) -> Any:
    """The config with its names numbered: those that Keras makes up depend on what was built before."""
    if isinstance(config, dict):
        return {
            key: _anonymous(value, numbers, is_name=key in _NAMING_KEYS)
            for key, value in config.items()
            if key not in _IDLE_KEYS
        }
    if isinstance(config, list):
        return [_anonymous(value, numbers, is_name=is_name) for value in config]
    return numbers.setdefault(config, len(numbers)) if is_name and isinstance(config, str) else config
