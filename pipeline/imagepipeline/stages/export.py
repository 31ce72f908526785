"""Export: the network's architecture and initial weights, checked against the dataset."""

import json
from collections.abc import Sequence

from imagepipeline.artifacts import backbones, layout
from imagepipeline.artifacts.classifier import ARCHITECTURE
from imagepipeline.artifacts.exports import ExportSummary, check_backbone, export_key, key_of_named_backbone
from imagepipeline.artifacts.runs import Run, StageResult
from imagepipeline.model.head import head_architecture, network_architecture
from imagepipeline.model.origins import find_origin
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.outputs import Output


def run(run: Run) -> StageResult:
    dataset = Dataset.open(run.output("preprocess"))
    return export_network(run, dataset.recipe, dataset.classes)


def export_network(run: Run, recipe: Recipe, classes: Sequence[str]) -> StageResult:
    settings = run.job.model
    origin = find_origin(settings.warm_start, run.store) if settings.warm_start else None

    def write(draft: Location) -> ExportSummary:
        if settings_key := key_of_named_backbone(run.job, recipe):
            return _write_new_head(
                run, _named_backbone(run, recipe, settings_key), recipe, len(classes), draft
            )
        from imagepipeline.model.building import write_network

        return write_network(run, recipe, classes, origin, draft)

    warm_start = (origin.key, origin.classifier and classes) if origin else None
    key = export_key(run.job, recipe, len(classes), warm_start)
    folder = run.pin(layout.EXPORTS.at(run.store, key))
    try:
        if export := run.store.finished(folder):
            check_backbone(run, folder)
    except Damaged as damage:
        run.store.set_aside(folder, damage)
        export = None
    if not export:
        export = run.store.build(folder, write)
        check_backbone(run, folder)
    return StageResult(folder, {"model": export.summary_as(ExportSummary).as_json()})


def _named_backbone(run: Run, recipe: Recipe, settings_key: str) -> str:
    """Returns the key of the job's backbone. Only one that the store lacks takes TensorFlow."""
    for key in backbones.keys_built_by(run.store, settings_key):
        if not backbones.damage_in(run.pin(backbones.backbone_folder(run.store, "keras", key))):
            return key
    from imagepipeline.model.building import store_named_backbone

    backbones.note_built_by(run.store, key := store_named_backbone(run, recipe), settings_key)
    return key


def _write_new_head(run: Run, key: str, recipe: Recipe, classes: int, folder: Location) -> ExportSummary:
    """The head starts from zeros, so there are no weights to write."""
    stored = Output.open(backbones.backbone_folder(run.store, "keras", key))
    backbone = stored.summary_as(backbones.BackboneSummary)
    network = network_architecture(
        recipe.shape,
        json.loads(stored.read_bytes(backbones.KERAS_ARCHITECTURE)),
        head_architecture(backbone.feature_width, classes, run.job.model.dropout),
    )
    (folder / ARCHITECTURE).write_bytes(json.dumps(network).encode())
    return ExportSummary(
        backbone=run.job.model.backbone_name,
        backbone_key=key,
        feature_width=backbone.feature_width,
        parameters=backbone.parameters + backbone.feature_width * (classes + 2) + classes,
        has_new_head=True,
        has_linear_head=True,
    )
