"""Builds the backbone that `model.backbone` names: from pixels to one vector for each picture."""

import sys
from pathlib import Path

import keras

from imagepipeline.artifacts.runs import Run
from imagepipeline.model import dinov2
from imagepipeline.model.backbones import KerasApplication, Preset, backbone_named
from imagepipeline.model.scaling import Scaling, scaling_of_function, scaling_of_preset
from imagepipeline.model.siglip.checkpoint import is_siglip
from imagepipeline.model.siglip.pictures import picture_half
from imagepipeline.model.weights import APPLICATION_FILE, preset_files, stored_application_weights
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location

Shape = tuple[int, int, int]


def named_backbone(run: Run, name: str, shape: Shape) -> keras.Model:
    """Frozen, unless it is to be trained from scratch."""
    settings, named, in_colour = run.job.model, backbone_named(name), (shape[0], shape[1], 3)
    try:
        if isinstance(named, Preset):
            base, scaling = _preset(run, named, in_colour)
        else:
            base, scaling = _application(run, named, in_colour)
    except (ValueError, TypeError, KeyError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # The disk or the store, not the settings.
            raise
        weights = f" from model.weights ({settings.weights})" if settings.weights else ""
        raise UserError(
            f'model.backbone "{name}" cannot be built{weights} at image.size {shape[0]} x {shape[1]}: '
            f"{str(error)[:600]}"
        ) from None

    pixels = keras.Input(shape, name="pixels")
    colours = pixels if shape[2] == 3 else keras.layers.Concatenate(name="gray_to_rgb")([pixels] * 3)
    scaled = scaling.overridden_by(settings)(colours)
    features = _pooled(name, base(keras.tree.map_structure(lambda _: scaled, base.input)))
    backbone = keras.Model(pixels, features, name="backbone")
    backbone.trainable = not settings.pretrained
    return backbone


def _preset(run: Run, preset: Preset, shape: Shape) -> tuple[keras.Model, Scaling]:
    settings = run.job.model
    with preset_files(run.store, preset, settings).local_copy() as folder:
        base, scaling = _load_preset(folder, shape, settings.pretrained), scaling_of_preset(folder)
    if scaling is None and settings.scale is None:
        origin = settings.weights or preset.handle
        raise UserError(f"{origin} does not say how to scale pixels. Set model.mean and model.scale.")
    return base, scaling or Scaling()


def _load_preset(folder: Path, shape: Shape, with_weights: bool) -> keras.Model:
    if is_siglip(folder):  # keras-hub 0.32 cannot read Google's files.
        return picture_half(folder, shape, with_weights=with_weights)
    import keras_hub

    base = keras_hub.models.Backbone.from_preset(str(folder), load_weights=with_weights, image_shape=shape)
    if isinstance(base, keras_hub.models.DINOV2Backbone):
        return dinov2.at_own_size(base)
    if all(type(operation).__module__.startswith("keras.") for operation in base.operations):
        # As a plain model, it loads without keras-hub.
        return keras.Model(base.input, base.output, name=base.name)
    return base


def _application(run: Run, application: KerasApplication, shape: Shape) -> tuple[keras.Model, Scaling]:
    settings, construct = run.job.model, getattr(keras.applications, application.name)
    base = construct(include_top=False, weights=None, input_shape=shape)
    if settings.pretrained:
        given = Location.parse(settings.weights) if settings.weights else None
        with (given or stored_application_weights(run.store, application, shape)).local_copy() as file:
            base.load_weights(file if given else file / APPLICATION_FILE)
    return base, scaling_of_function(sys.modules[construct.__module__].preprocess_input)


def _pooled(name: str, output: keras.KerasTensor) -> keras.KerasTensor:
    match len(output.shape) if isinstance(output, keras.KerasTensor) else None:
        case 4:
            return keras.layers.GlobalAveragePooling2D(name="pooling")(output)
        case 3:
            mean = keras.layers.GlobalAveragePooling1D(name="pooling")(output)
            return keras.layers.Concatenate(name="class_token_and_mean")([output[:, 0], mean])
        case 2:
            return output
    raise UserError(
        f'model.backbone "{name}" does not give one feature map or one row of tokens. '
        "Choose an image classification backbone, or pool its outputs in a model.factory."
    )
