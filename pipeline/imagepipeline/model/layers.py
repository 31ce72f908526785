"""Walks a network's layers, from input to output."""

import math
from collections.abc import Iterator

import keras

from imagepipeline.artifacts.backbones import LayerRow

LayerPath = tuple[keras.Layer, ...]
"""A layer, after the models and layers around it."""


def walk(layer: keras.Layer, above: LayerPath = ()) -> Iterator[LayerPath]:
    """Yields the path to each layer. Keras 3.15 has no public list of sublayers."""
    yield (*above, layer)
    for child in layer.layers if isinstance(layer, keras.Model) else layer._layers:
        yield from walk(child, (*above, layer))


def weighted_layers(model: keras.Model) -> list[LayerPath]:
    """Returns the layers with weights of their own that gradients could change, frozen or not."""
    return list({id(path[-1]): path for path in walk(model) if path[-1]._trainable_variables}.values())


def layer_rows(model: keras.Model) -> list[LayerRow]:
    return [
        LayerRow(
            layer.name,
            type(layer).__name__,
            sum(math.prod(each.shape) for each in layer._trainable_variables),
        )
        for *_, layer in weighted_layers(model)
    ]
