"""The network, a backbone under a head, and the files that hold it before and after training.

They use only layers of Keras and keras-hub, so they load where this package is not installed.
"""

import functools
import hashlib
import json
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.backbones import KERAS_ARCHITECTURE, KERAS_WEIGHTS, backbone_folder
from imagepipeline.artifacts.classifier import (
    ARCHITECTURE,
    HEAD_WEIGHTS,
    MODEL,
    Classifier,
    digests_in_model,
    key_of_weights,
    read_head,
)
from imagepipeline.artifacts.exports import INITIAL_WEIGHTS, export_summary
from imagepipeline.model import dinov2
from imagepipeline.model.head import STANDARDISER, head_architecture
from imagepipeline.tasks import task_of
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.outputs import Output

_NAMING_KEYS = ("name", "keras_history", "input_layers", "output_layers")
_IDLE_KEYS = ("trainable", "shared_object_id", "build_config", "compile_config", "seed")


def join(backbone: keras.Model, head: keras.Model) -> keras.Model:
    """Returns the network that takes pixels of 0 to 255 and gives logits."""
    pixels = keras.Input(backbone.input_shape[1:], name="pixels")
    return keras.Model(pixels, head(backbone(pixels)), name="network")


def new_head(width: int, classes: int, dropout: float | None) -> keras.Model:
    return keras.saving.deserialize_keras_object(head_architecture(width, classes, dropout))


def is_new(head: keras.Model) -> bool:
    """Whether this is our head, and neither training nor a warm start has given it weights."""
    is_ours = any(layer.name == STANDARDISER for layer in head.layers)
    return is_ours and not any(np.any(weight.numpy()) for weight in head.trainable_weights)


def save_model(model: keras.Model, architecture: Location, weights: Location) -> None:
    """Writes two files in one folder."""
    dinov2.keep_trained_positions(model)
    architecture.write_bytes(model.to_json().encode())
    with weights.parent.local_draft() as draft:
        model.save_weights(draft / weights.name)


def read_model(files: Output, architecture: str, weights: str) -> keras.Model:
    model = keras.models.model_from_json(files.read_bytes(architecture))
    with files.local_copy(weights) as file:
        model.load_weights(file)
    return model


def load_network(folder: Location) -> keras.Model:
    """Returns a new copy of what the export stage made. Its two layers are `backbone` and `head`."""
    export, store = Output.open(folder), layout.store_of(folder, layout.EXPORTS)
    if export.has(INITIAL_WEIGHTS) or not store:
        return read_model(export, ARCHITECTURE, INITIAL_WEIGHTS)
    return _on_stored_backbone(
        export, backbone_folder(store, "keras", str(export_summary(folder).backbone_key))
    )


just_stored: dict[str, keras.Model] = {}
"""The backbone that this process last stored and read back, by its key. That spares its conversion a load."""


def load_backbone(store: Store, key: str) -> keras.Model:
    if key in just_stored:
        return just_stored.pop(key)
    return read_model(Output.open(backbone_folder(store, "keras", key)), KERAS_ARCHITECTURE, KERAS_WEIGHTS)


def _on_stored_backbone(files: Output, backbone: Location) -> keras.Model:
    """The layers' names are this network's own. Only the weights are shared."""
    network = keras.models.model_from_json(files.read_bytes(ARCHITECTURE))
    with Output.open(backbone).local_copy(KERAS_WEIGHTS) as weights:
        network.get_layer("backbone").load_weights(weights)
    if files.has(HEAD_WEIGHTS):
        network.get_layer("head").set_weights(read_head(files))
    return network


def calibrated(network: keras.Model, classifier: Classifier) -> keras.Model:
    """Returns the model from pixels to probabilities."""
    pixels = keras.Input(classifier.recipe.shape, name="pixels")
    logits = network.get_layer("head")(network.get_layer("backbone")(pixels))
    logits = keras.layers.Rescaling(1 / classifier.temperature, name="temperature", dtype="float32")(logits)
    if classifier.corrections:
        factors, offsets = map(list, zip(*classifier.corrections, strict=True))
        logits = keras.layers.Rescaling(factors, offsets, name="corrections", dtype="float32")(logits)
    activation = task_of(classifier.task).learning.activation("probabilities")
    return keras.Model(pixels, activation(logits), name="classifier")


def save_classifier(network: keras.Model, classifier: Classifier) -> None:
    """Saves a model that shares no backbone, with all its weights."""
    dinov2.keep_trained_positions(network)
    with classifier.folder.local_draft() as draft:
        calibrated(network, classifier).save(draft / MODEL)
        weights = key_of_weights(digests_in_model(draft / MODEL), classifier.classes)
    replace(classifier, weights=weights).describe()


def load_model(classifier: Classifier) -> keras.Model:
    """Returns the model from pixels to probabilities."""
    if stored := classifier.stored_backbones():
        return calibrated(_on_stored_backbone(classifier.files, stored["keras"]), classifier)
    with classifier.files.local_copy(MODEL) as path:
        return keras.saving.load_model(path, compile=False)


shared_model = functools.lru_cache(maxsize=1)(load_model)
"""Stages in one process share this copy: leave it unchanged."""


def above_backbone(classifier: keras.Model, *, activated: bool = True) -> keras.Model:
    """Returns the rest of a classifier, from features to probabilities, or else to calibrated logits."""
    backbone = classifier.get_layer("backbone")
    rest = classifier.layers[classifier.layers.index(backbone) + 1 : None if activated else -1]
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
