"""Checks a job's `model` section and fills in what depends on it, at ingest and without TensorFlow."""

import logging
from typing import Any

from pydantic import ValidationError

from imagepipeline.artifacts.registry import Registry
from imagepipeline.hooks import code_files
from imagepipeline.model.architecture import input_shape_of, read_architecture
from imagepipeline.model.backbones import Preset, backbone_named
from imagepipeline.model.origins import find_origin
from imagepipeline.spec import Job
from imagepipeline.spec.model import WarmStartSettings
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.storage import Location, Store

log = logging.getLogger(__name__)


def resolve_model(job: Job, store: Store) -> Job:
    settings = job.model
    for key, path in (("json", settings.json_file), ("weights", settings.weights)):
        if path and not Location.parse(path).exists():
            raise UserError(f"model.{key}: {path} does not exist. Relative paths start at the job file.")
    if settings.factory:
        code_files(job)
    image = _recipe_for_json(job.image, settings.json_file) if settings.json_file else job.image
    if settings.backbone_name:
        image = _recipe_for_backbone(image, settings.backbone_name, settings.pretrained)
    channels = 3 if settings.backbone_name else image.shape[2]
    for key, values in (("mean", settings.mean), ("scale", settings.scale)):
        if isinstance(values, tuple) and len(values) not in (1, channels):
            raise UserError(
                f"model.{key} has {len(values)} numbers and the pictures have {channels} channels. "
                "Give one number, or one for each channel."
            )
    model = settings.model_copy(update={"warm_start": _fixed_warm_start(job, store)})
    return job.model_copy(update={"image": image, "model": model})


def _with_defaults(recipe: Recipe, **defaults: Any) -> Recipe:
    return Recipe.model_validate(defaults | recipe.model_dump(exclude_unset=True))


def _recipe_for_json(recipe: Recipe, path: str) -> Recipe:
    shape = input_shape_of(read_architecture(path))
    if shape is None:
        return recipe
    try:
        height, width, channels = shape
        size = {"size": height if height == width else (height, width)} if height and width else {}
        recipe = _with_defaults(recipe, **size, grayscale=channels == 1)
    except (ValueError, ValidationError):
        raise UserError(
            f"model.json: {path} takes inputs of shape {shape}. Give it height x width x channels, "
            "with sides of 8 to 2048."
        ) from None
    if any(side not in (None, given) for side, given in zip(shape, recipe.shape, strict=True)):
        raise UserError(
            f"model.json ({path}) takes pictures of {' x '.join(map(str, shape))}, but image.size and "
            f"image.grayscale give {' x '.join(map(str, recipe.shape))}. Leave them out, or change the model."
        )
    return recipe


def _recipe_for_backbone(recipe: Recipe, name: str, pretrained: bool) -> Recipe:
    backbone = backbone_named(name)
    if not isinstance(backbone, Preset):
        return recipe
    if backbone.size and pretrained:
        recipe = _with_defaults(recipe, size=backbone.size)
        if recipe.shape[:2] != (backbone.size, backbone.size):
            raise UserError(
                f'image.size is {recipe.size}, but the weights of "{name}" fit only {backbone.size}. '
                "Leave image.size out, or choose another model.backbone."
            )
    if backbone.square and recipe.shape[0] != recipe.shape[1]:
        raise UserError(
            f'image.size is {list(recipe.shape[:2])}, but "{name}" takes only squares. '
            "Give one number, with image.resize: pad to keep the whole picture, or use resnet50."
        )
    return recipe


def _fixed_warm_start(job: Job, store: Store) -> WarmStartSettings | None:
    settings = job.model.warm_start
    if settings is None:
        return None
    if settings.model:
        registry = Registry(store, settings.model)
        if settings.model == job.name and settings.version is None and registry.current() is None:
            log.info('"%s" has no version to warm-start from yet, so this run starts cold', job.name)
            return None
        settings = settings.model_copy(update={"version": registry.version(settings.version).number})
    find_origin(settings, store)
    return settings
