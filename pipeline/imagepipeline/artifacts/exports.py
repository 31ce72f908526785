"""An export: the untrained network, as Keras's JSON with its initial weights."""

import hashlib
from collections.abc import Iterable
from typing import Annotated

from imagepipeline.artifacts import keyed
from imagepipeline.hooks import code_key
from imagepipeline.spec import Job
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.keys import key_of
from imagepipeline_data.sources.labelling import labelling_of
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import IF_ANY, Document
from imagepipeline_data.storage.outputs import Output

ARCHITECTURE = "model.json"
INITIAL_WEIGHTS = "initial.weights.h5"
WARM_START = "warm_start.json"

BUILDER_VERSION = 1
"""Raise this when the same settings would give another network, so that exports start afresh."""


class WarmStartCounts(Document):
    loaded: int
    skipped: int


class ExportSummary(Document):
    backbone: str | None
    backbone_key: str | None
    """Names the feature cache. None if the backbone has weights to train."""
    feature_width: int
    parameters: int
    warm_start: Annotated[WarmStartCounts | None, IF_ANY] = None


def export_summary(folder: Location) -> ExportSummary:
    return Output.open(folder).summary_as(ExportSummary)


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
