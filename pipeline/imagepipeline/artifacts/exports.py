"""An export: the untrained network, as Keras's JSON with its initial weights or a stored backbone."""

import hashlib
from collections.abc import Iterable
from typing import Annotated

from imagepipeline.artifacts import keyed
from imagepipeline.artifacts.backbones import backbone_folder
from imagepipeline.artifacts.runs import Run
from imagepipeline.hooks import code_key
from imagepipeline.spec import Job
from imagepipeline.spec.model import ModelSettings
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import IF_ANY, Document
from imagepipeline_data.storage.outputs import Output

INITIAL_WEIGHTS = "initial.weights.h5"
"""Only without a stored backbone. With one, a head that is not new has `HEAD_WEIGHTS`."""
WARM_START = "warm_start.json"

BUILDER_VERSION = 1
"""Raise this when the same settings would give another network, so that exports start afresh."""


class WarmStartCounts(Document):
    loaded: int
    skipped: int


class ExportSummary(Document):
    backbone: str | None
    backbone_key: str | None
    """Names the stored backbone and its feature cache. None if the backbone has weights to train."""
    feature_width: int
    parameters: int
    warm_start: Annotated[WarmStartCounts | None, IF_ANY] = None
    has_new_head: bool = False
    """Whether the head is ours, and no warm start has given it weights."""
    has_linear_head: bool = False


def export_summary(folder: Location) -> ExportSummary:
    return Output.open(folder).summary_as(ExportSummary)


def check_backbone(run: Run, export: Location, *, quick: bool = False) -> None:
    """Pins the export's frozen backbone. Without it the export is damaged, and making it stores one."""
    if (key := export_summary(export).backbone_key) is None:
        return
    folder = run.pin(backbone_folder(run.store, "keras", key))
    if Output.open(export).has(INITIAL_WEIGHTS):
        raise Damaged(f"{export} has its own copy of a backbone, as format 2 kept it.", export.uri)
    try:
        stored = Output.open(folder)
        stored.check_sizes() if quick else run.store.check_in_passing(stored)
    except Damaged as damage:
        raise Damaged(f"{export} has lost its backbone: {damage}", export.uri) from None


def export_key(job: Job, recipe: Recipe, classes: int, warm_start: object) -> str:
    """Files count by their content. The pictures do not count, so a retraining reuses the export."""
    settings = job.model
    return key_of(
        BUILDER_VERSION,
        settings.backbone_name,
        keyed.listed(settings, keyed.MODEL),
        [key_of_files(_files_at(path)) if path else None for path in (settings.json_file, settings.weights)],
        code_key(job, [settings.factory]) if settings.factory else None,
        warm_start,
        recipe.key,
        classes,
        job.train.seed,
        *labelling_of(job.task).key,
    )


def key_of_named_backbone(job: Job, recipe: Recipe) -> str | None:
    """Stands for all that builds a named, frozen backbone. None if the job has another kind."""
    settings = job.model
    if not (settings.backbone_name and settings.pretrained) or settings.warm_start:
        return None
    weights = key_of_given_weights(settings)
    return key_of(BUILDER_VERSION, settings.backbone_name, weights, settings.mean, settings.scale, recipe.key)


def key_of_given_weights(settings: ModelSettings) -> str | None:
    return key_of_files(_files_at(settings.weights)) if settings.weights else None


def key_of_files(files: Iterable[Location]) -> str:
    digests = []
    for file in files:
        digest = hashlib.sha256()
        with file.open() as stream:
            while block := stream.read(4 << 20):
                digest.update(block)
        digests.append(digest.hexdigest())
    return key_of(digests)


def _files_at(path: str) -> list[Location]:
    location = Location.parse(path)
    if (entry := location.stat()) and entry.is_folder:
        return [location / each.name for each in location.entries() if not each.is_folder]
    return [location]
