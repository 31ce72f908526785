"""Cuts a whole model into a backbone, whose features can be cached, and a head that ends in logits.

The head is the straight run of layers, from vectors to vectors, in which the model ends.
"""

from typing import Any

import keras

from imagepipeline.model.scaling import Scaling
from imagepipeline.tasks.learning import Learning

_SQUASHING = ("softmax", "sigmoid")
_RESHAPING = (
    keras.layers.Dropout,
    keras.layers.Flatten,
    keras.layers.GlobalAveragePooling2D,
    keras.layers.GlobalMaxPooling2D,
    keras.layers.Reshape,
)


def split(
    model: keras.Model, shape: tuple[int, int, int], scaling: Scaling | None, learning: Learning
) -> tuple[keras.Model, keras.Model]:
    """The backbone and the head. They share the model's layers."""
    bodies, layers = _cut(model)
    pixels = keras.Input(shape, name="pixels")
    tensor = scaling(pixels) if scaling else pixels
    for body in bodies:
        tensor = body(tensor)
    backbone = keras.Model(pixels, tensor, name="backbone")

    tensor = features = keras.Input(tensor.shape[1:], name="features")
    squashed = _ends_in_probabilities(model)
    if squashed and layers and _activation_of(layers[-1]) in _SQUASHING:
        squashed = False
        if hasattr(layers[-1], "activation"):
            layers[-1].activation = keras.activations.linear
        else:
            layers.pop()
    for layer in layers or [keras.layers.Identity(name="scores")]:
        tensor = layer(tensor)
    return backbone, keras.Model(features, learning.as_logits(tensor, squashed), name="head")


def _cut(model: keras.Model) -> tuple[list[keras.Model], list[keras.Layer]]:
    """Models that lead from the input to the features, one after another, and the layers after those."""
    tensor = model.outputs[0]
    head: list[keras.Layer] = []
    bodies: list[keras.Model] = []
    while True:
        layer, sources = _producer(tensor)
        if len(sources) != 1 or not isinstance(layer, keras.Layer):
            break
        if _has_graph(layer):
            inner_bodies, inner_head = _cut(layer)
            if not inner_head:
                break
            tensor, bodies, head = sources[0], inner_bodies, inner_head + head
            if bodies:
                break
        elif len(sources[0].shape) == 2:
            tensor, head = sources[0], [layer, *head]
        else:
            break
    if tensor is not model.inputs[0]:
        bodies = [keras.Model(model.inputs[0], tensor, name=f"{model.name}_body"), *bodies]
    return bodies, head


def _producer(tensor: keras.KerasTensor) -> tuple[Any, list[keras.KerasTensor]]:
    # Keras has no public way to walk a graph.
    operation, node, _ = tensor._keras_history
    return operation, operation._inbound_nodes[node].input_tensors


def _has_graph(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.Model) and len(getattr(layer, "outputs", ())) == 1


def _activation_of(operation: Any) -> str:
    """Names an operation's activation, also for `layers.Softmax` and `ops.sigmoid`."""
    return getattr(getattr(operation, "activation", type(operation)), "__name__", "").lower()


def _ends_in_probabilities(model: keras.Model) -> bool:
    operation, sources = _producer(model.outputs[0])
    while isinstance(operation, _RESHAPING) or (
        isinstance(operation, keras.layers.Activation) and _activation_of(operation) == "linear"
    ):
        operation, sources = _producer(sources[0])
    if _has_graph(operation):
        return _ends_in_probabilities(operation)
    return _activation_of(operation) in _SQUASHING
