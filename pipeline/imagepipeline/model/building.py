"""Builds a job's untrained network, writes it, and checks that what was written comes back the same."""

import json
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from imagepipeline.artifacts.classifier import TRAINED_ON
from imagepipeline.artifacts.exports import (
    ARCHITECTURE,
    INITIAL_WEIGHTS,
    WARM_START,
    ExportSummary,
    WarmStartCounts,
)
from imagepipeline.artifacts.runs import Run
from imagepipeline.model.head import new_head
from imagepipeline.model.network import join, key_of_backbone, network_from, save_network
from imagepipeline.model.origins import Origin
from imagepipeline.model.own import own_model, root_cause
from imagepipeline.model.pretrained import named_backbone
from imagepipeline.model.unready import record_unready
from imagepipeline.model.warm_start import warm_start
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import write_json


def write_network(
    run: Run, recipe: Recipe, classes: Sequence[str], origin: Origin | None, folder: Location
) -> ExportSummary:
    """Fills the export stage's output folder, and returns its summary."""
    with tf.device("/CPU:0"):  # This process may live on beside the trainers, and the cards are theirs.
        return _write_network(run, recipe, classes, origin, folder)


def _write_network(
    run: Run, recipe: Recipe, classes: Sequence[str], origin: Origin | None, folder: Location
) -> ExportSummary:
    network = _build(run, recipe, len(classes))
    backbone, counts = network.get_layer("backbone"), None
    loaded: list[keras.Variable] = []
    if origin:
        transfer, loaded = warm_start(network, origin, classes)
        write_json(folder / WARM_START, vars(transfer))
        counts = WarmStartCounts(loaded=len(transfer.loaded), skipped=len(transfer.skipped))
        if origin.classifier:
            origin.classifier.files.copy_to(TRAINED_ON, folder / TRAINED_ON)
    record_unready(network, run.job.model, loaded, folder)
    save_network(network, folder)
    _check_reload(network, folder)
    return ExportSummary(
        backbone=run.job.model.backbone_name,
        backbone_key=None if backbone.trainable_weights else key_of_backbone(backbone, recipe),
        feature_width=backbone.output_shape[-1],
        parameters=network.count_params(),
        warm_start=counts,
    )


def _build(run: Run, recipe: Recipe, classes: int) -> keras.Model:
    job = run.job
    keras.backend.clear_session(free_memory=False)  # Unnamed layers get the same names in every process.
    keras.utils.set_random_seed(job.train.seed)
    if job.model.backbone_name is None:
        return join(*own_model(job, recipe.shape, classes))
    backbone = named_backbone(run, job.model.backbone_name, recipe.shape)
    keras.utils.set_random_seed(job.train.seed)  # A download builds a model too, which drew numbers.
    return join(backbone, new_head(backbone.output_shape[-1], classes, job.model.dropout))


def _check_reload(network: keras.Model, folder: Location) -> None:
    architecture = (folder / ARCHITECTURE).read_bytes().decode()
    for name, registered in keras.saving.get_custom_objects().items():
        if json.dumps(name) in architecture and not registered.__module__.startswith(
            ("keras.", "keras_hub.")
        ):
            raise UserError(
                f'The model uses "{name}" from {registered.__module__}, and would load only where that is '
                "imported. Build it from layers of Keras and keras-hub, and from keras.ops."
            )
    try:
        with (folder / INITIAL_WEIGHTS).local_copy() as weights:
            reloaded = network_from(architecture.encode(), weights)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"The model cannot be loaded again once it is saved: {root_cause(error)}\n"
            "Build it from layers of Keras and keras-hub, without Python lambdas."
        ) from None
    for before, after in zip(network.weights, reloaded.weights, strict=True):
        if not np.isfinite(before.numpy()).all():
            raise UserError(f"{before.path} starts with NaN or infinite values. Start from other weights.")
        if not np.allclose(before.numpy(), after.numpy(), atol=1e-6):
            raise UserError(f"{before.path} changes when it is saved and loaded. Replace its layer.")
