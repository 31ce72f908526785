"""Chooses which layers a phase trains, and says so."""

from fnmatch import fnmatchcase

import keras

from imagepipeline.model.layers import LayerPath, walk, weighted_layers
from imagepipeline.spec.train import TrainSettings
from imagepipeline_data.errors import UserError, did_you_mean


def choose_layers(network: keras.Model, train: TrainSettings) -> None:
    """Sets `trainable` for the last phase."""
    paths = weighted_layers(network)
    for path, trainable in zip(paths, _trainable_flags(paths, train), strict=True):
        path[-1].trainable = trainable


def frozen_flags(network: keras.Model, train: TrainSettings) -> list[bool]:
    """Says of each of `weighted_layers` whether a phase keeps it frozen."""
    paths = weighted_layers(network)
    return [
        not (in_last_phase and (train.fine_tune is None or path[-1].trainable))
        for path, in_last_phase in zip(paths, _trainable_flags(paths, train), strict=True)
    ]


def _trainable_flags(paths: list[LayerPath], train: TrainSettings) -> list[bool]:
    if train.layers:
        return _named(paths, train.layers)
    if train.fine_tune is None and train.freeze_layers is None:
        return [path[-1].trainable for path in paths]
    frozen = train.freeze_layers or 0
    if frozen >= len(paths):
        raise UserError(
            f"train.freeze_layers is {frozen}, and the model has only {len(paths)} layers with weights. "
            f"Freeze at most {len(paths) - 1}."
        )
    batch_norm = bool(train.fine_tune and train.fine_tune.batch_norm)
    return [
        at >= frozen
        and (layer.trainable or batch_norm or not isinstance(layer, keras.layers.BatchNormalization))
        for at, (*_, layer) in enumerate(paths)
    ]


def _named(paths: list[LayerPath], patterns: tuple[str, ...]) -> list[bool]:
    names = {layer.name for path in paths for layer in path}
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UserError(
                f'train.layers names "{pattern}", which matches no layer with weights. '
                + did_you_mean(pattern, names)
            )
    return [any(fnmatchcase(layer.name, each) for layer in path for each in patterns) for path in paths]


def use_mixed_precision(network: keras.Model) -> None:
    """Makes the backbone compute in float16. Weights and the head, which feeds the loss, stay float32."""
    for *_, layer in walk(network.get_layer("backbone")):
        layer.dtype_policy = "mixed_float16"


def trained_flags(network: keras.Model, train: TrainSettings) -> list[bool]:
    """Says of each of `weighted_layers` whether the last phase trains it."""
    return _trainable_flags(weighted_layers(network), train)
