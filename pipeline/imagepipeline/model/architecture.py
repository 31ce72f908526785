"""Reads the user's model JSON, from Keras 2 or 3, into what Keras 3 builds. Imports no TensorFlow."""

import json
from typing import Any

from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location

Config = dict[str, Any]

_MODULES = {"Sequential": "keras", "Functional": "keras.src.models.functional"}
_KERNEL_ARGUMENTS = ("kernel_initializer", "kernel_regularizer", "kernel_constraint")
_ARGUMENTS_GONE = {
    "DepthwiseConv2D": ("groups", *_KERNEL_ARGUMENTS),
    "SeparableConv2D": ("groups", *_KERNEL_ARGUMENTS),
    "Conv2DTranspose": ("groups",),
}


def read_architecture(path: str) -> Config:
    try:
        model = json.loads(Location.parse(path).read_bytes())
    except (ValueError, IsADirectoryError) as error:
        raise UserError(f"model.json: {path} is not JSON ({error}). Write it with model.to_json().") from None
    match model:
        case {"class_name": "Sequential", "config": [*_]}:
            model["config"] = _as_mapping(model["config"])
    match model:
        case {"class_name": str(), "config": {"layers": [_, *_]}}:
            if "module" not in model:
                _upgrade(model)
                model["module"] = _MODULES.get(model["class_name"], "keras")
            return model
    raise UserError(
        f"model.json: {path} does not describe a Sequential or functional Keras model. "
        "Write it with model.to_json()."
    )


def input_shape_of(model: Config) -> tuple[int | None, ...] | None:
    """Returns the input's shape without the batch dimension, or None if the model leaves it open."""
    first = model["config"]["layers"][0].get("config", {})
    shape = first.get("batch_shape") or first.get("batch_input_shape")
    return tuple(shape[1:]) if shape else None


def _upgrade(layer: Config) -> None:
    """Edits a Keras 2 layer or model in place, where Keras 3.15's own reading of that format falls short."""
    for key in ("module", "registered_name", "build_config"):  # From Keras 2.13 on. They hide the format.
        layer.pop(key, None)
    if layer["class_name"] == "Model":
        layer["class_name"] = "Functional"
    config = layer["config"] = _as_mapping(layer["config"])
    for argument in _ARGUMENTS_GONE.get(layer["class_name"], ()):
        config.pop(argument, None)
    for inner in config.get("layers", ()):
        _upgrade(inner)
    if layer["class_name"] == "Sequential":
        _add_input(config["layers"])
    if layer["class_name"] == "Functional":
        _renumber_nodes(config)
        for ends in ("input_layers", "output_layers"):
            if len(config[ends]) == 1:
                config[ends] = config[ends][0]


def _as_mapping(config: Config | list[Config]) -> Config:
    """Up to Keras 2.2.2, a Sequential model's config is the list of its layers."""
    return {"name": "sequential", "layers": config} if isinstance(config, list) else config


def _add_input(layers: list[Config]) -> None:
    """Keras 2 wrote the input's shape on the first layer, where Keras 3 adds a second batch dimension."""
    lacks_one = layers and layers[0]["class_name"] != "InputLayer"
    if lacks_one and (shape := layers[0]["config"].pop("batch_input_shape", None)):
        layers.insert(0, {"class_name": "InputLayer", "config": {"batch_input_shape": shape}})


def _renumber_nodes(config: Config) -> None:
    """Keras 2 counts a nested model's calls from 1. Keras 3 does so only for a functional output."""
    kinds = {layer["name"]: layer["class_name"] for layer in config["layers"]}
    inbound = [each for layer in config["layers"] for node in layer["inbound_nodes"] for each in node]
    for references, shifted in ((inbound, _MODULES), (config["output_layers"], ("Sequential",))):
        for reference in references:
            if isinstance(reference, list) and kinds.get(reference[0]) in shifted:
                reference[1] = max(0, reference[1] - 1)
