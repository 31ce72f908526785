"""Chooses which layers a phase trains, and says so."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

import keras

from imagepipeline.spec.train import TrainSettings
from imagepipeline_data.errors import UserError, did_you_mean

LayerPath = tuple[keras.Layer, ...]


def _walk(layer: keras.Layer, above: LayerPath = ()) -> Iterator[LayerPath]:
    """Yields the path to each layer, from input to output. Keras 3.15 has no public list of sublayers."""
    yield (*above, layer)
    for child in layer.layers if isinstance(layer, keras.Model) else layer._layers:
        yield from _walk(child, (*above, layer))


def _weighted_layers(model: keras.Model) -> list[LayerPath]:
    """Returns the layers with weights of their own that gradients could change, frozen or not."""
    return list({id(path[-1]): path for path in _walk(model) if path[-1]._trainable_variables}.values())


def choose_layers(network: keras.Model, train: TrainSettings) -> None:
    """Sets `trainable` for the last phase."""
    paths = _weighted_layers(network)
    for path, trainable in zip(paths, _trainable_flags(paths, train), strict=True):
        path[-1].trainable = trainable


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
    for *_, layer in _walk(network.get_layer("backbone")):
        layer.dtype_policy = "mixed_float16"


def layer_table(network: keras.Model, train: TrainSettings) -> str:
    """Lists the layers that `freeze_layers` counts and `layers` names, and which the last phase trains."""
    paths = _weighted_layers(network)
    lines = [f"{'':>4}  {'layer':<44} {'type':<22} {'weights':>11}  trained"]
    for number, ((*_, layer), chosen) in enumerate(
        zip(paths, _trainable_flags(paths, train), strict=True), start=1
    ):
        size, trained = count_weights(layer._trainable_variables), "yes" if chosen else "no"
        lines.append(f"{number:>4}  {layer.name:<44} {type(layer).__name__:<22} {size:>11,}  {trained}")
    return "\n".join(lines) + "\n"


def count_weights(variables: list[keras.Variable]) -> int:
    return sum(variable.value.shape.num_elements() for variable in variables)
