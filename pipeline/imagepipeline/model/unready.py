"""Finds what in an untrained network is fit only to be trained, and refuses to freeze it.

The export records it and each training checks it, since jobs that freeze different layers share an export.
"""

from collections.abc import Iterator, Sequence

import keras
import numpy as np

from imagepipeline.model.layers import LayerPath, walk, weighted_layers
from imagepipeline.spec.model import ModelSettings
from imagepipeline_data.errors import UserError, some_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import Document
from imagepipeline_data.storage.outputs import Output

UNREADY = "unready.json"

_SCALING_LAYERS = (keras.layers.Rescaling, keras.layers.Normalization)
_ARITHMETIC = ("Add", "Subtract", "Multiply", "Divide", "TrueDivide")


class Unready(Document):
    layers: list[int]
    """The places, among `weighted_layers`, of those whose weights nothing has loaded."""
    lacks_scaling: bool


def record_unready(
    network: keras.Model, settings: ModelSettings, loaded: Sequence[keras.Variable], folder: Location
) -> None:
    """`loaded` has the variables that a warm start has set."""
    if settings.backbone_name and settings.pretrained:
        return
    warm = set(map(id, loaded))

    def is_unloaded(layer: keras.Layer) -> bool:
        cold = [each for each in layer._trainable_variables if id(each) not in warm]
        if any(_is_as_drawn(each, layer) for each in cold):
            return True
        # Zeros and ones show nothing. Only where no factory could have set them is their origin known.
        return bool(cold and warm) and not settings.factory and not _states_its_weights(layer)

    unready = Unready(
        layers=[at for at, (*_, layer) in enumerate(weighted_layers(network)) if is_unloaded(layer)],
        lacks_scaling=not _scales_pixels(network),
    )
    (folder / UNREADY).write_bytes(unready.encode())


def check_frozen(network: keras.Model, frozen: Sequence[bool], export: Location) -> None:
    """`frozen` has a flag for each of `weighted_layers`."""
    if not any(frozen) or not (files := Output.open(export)).has(UNREADY):
        return
    files.check(UNREADY)
    unready, paths = Unready.read(export / UNREADY), weighted_layers(network)
    if names := [_name_of(paths[at]) for at in unready.layers if frozen[at]]:
        raise UserError(
            f"The model freezes weights that nothing has loaded, and that would stay as initialised, in "
            f"{some_of(names)}. Load them with model.warm_start, whose `names` maps those that are called "
            "otherwise, or let them train. To freeze random weights on purpose, seed their initializer."
        )
    if unready.lacks_scaling:
        raise UserError(
            "The model has frozen layers and does not scale its input, so they would get pixels of 0 to 255. "
            "Set model.scale as for their training: 0.00392157 for 0 to 1, 0.00784314 with model.mean: 127.5 "
            "for -1 to 1, or 1 for 0 to 255."
        )


def _scales_pixels(model: keras.Model) -> bool:
    """Whether the model has a scaling layer, or does arithmetic before its first weights."""
    if any(isinstance(layer, _SCALING_LAYERS) for *_, layer in walk(model)):
        return True
    for operation in _operations(model):
        if type(operation).__name__ in (*_ARITHMETIC, "BatchNormalization"):
            return True
        if getattr(operation, "weights", ()):
            break
    return False


def _operations(model: keras.Model) -> Iterator[keras.Operation]:
    for operation in getattr(model, "operations", None) or model.layers:
        yield from _operations(operation) if isinstance(operation, keras.Model) else [operation]


def _is_as_drawn(variable: keras.Variable, layer: keras.Layer) -> bool:
    """An initializer without a seed picks one when it is made, so it repeats its draw when called again."""
    unseeded = (each for each in _initializers(layer) if each.get_config().get("seed", 0) is None)
    for initializer in unseeded:
        try:
            if np.array_equal(initializer(variable.shape, variable.dtype), variable.numpy()):
                return True
        except ValueError:  # It is for a weight of another rank.
            continue
    return False


def _states_its_weights(layer: keras.Layer) -> bool:
    return any(
        isinstance(each, keras.initializers.Constant) or each.get_config().get("seed") is not None
        for each in _initializers(layer)
    )


def _initializers(layer: keras.Layer) -> list[keras.Initializer]:
    return [each for each in vars(layer).values() if isinstance(each, keras.Initializer)]


def _name_of(path: LayerPath) -> str:
    return "/".join(layer.name for layer in path if not isinstance(layer, keras.Model))
