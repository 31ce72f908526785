"""Builds a job's untrained network, writes it, and checks that what was written comes back the same."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import keras
import numpy as np

from imagepipeline.artifacts.backbones import (
    KERAS_ARCHITECTURE,
    KERAS_WEIGHTS,
    BackboneSummary,
    backbone_folder,
    ensure_stored,
)
from imagepipeline.artifacts.classifier import (
    ARCHITECTURE,
    HEAD_WEIGHTS,
    TRAINED_ON,
    digests_in_weights,
    encode_head,
)
from imagepipeline.artifacts.exports import (
    INITIAL_WEIGHTS,
    WARM_START,
    ExportSummary,
    WarmStartCounts,
)
from imagepipeline.artifacts.runs import Run
from imagepipeline.model import dinov2
from imagepipeline.model.layers import layer_rows
from imagepipeline.model.network import (
    is_new,
    join,
    just_stored,
    key_of_backbone,
    new_head,
    read_model,
    save_model,
)
from imagepipeline.model.origins import Origin
from imagepipeline.model.own import own_model, root_cause
from imagepipeline.model.placement import on_the_cpu
from imagepipeline.model.pretrained import named_backbone
from imagepipeline.model.unready import record_unready
from imagepipeline.model.warm_start import warm_start
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import write_json, write_table
from imagepipeline_data.storage.outputs import Output


def store_named_backbone(run: Run, recipe: Recipe) -> str:
    """Builds and stores the job's pretrained backbone, and returns its key."""
    with _building(run):
        backbone = named_backbone(run, str(run.job.model.backbone_name), recipe.shape)
        return _store_backbone(run, backbone, recipe)


def write_network(
    run: Run, recipe: Recipe, classes: Sequence[str], origin: Origin | None, folder: Location
) -> ExportSummary:
    """Fills the export stage's output folder, and returns its summary."""
    with _building(run):
        network = _build(run, recipe, len(classes))
        backbone, head, counts, key = network.get_layer("backbone"), network.get_layer("head"), None, None
        loaded: list[keras.Variable] = []
        if origin:
            transfer, loaded = warm_start(network, origin, classes)
            write_json(folder / WARM_START, vars(transfer))
            counts = WarmStartCounts(loaded=len(transfer.loaded), skipped=len(transfer.skipped))
            if origin.classifier:
                write_table(folder / TRAINED_ON, origin.classifier.trained_on())
        record_unready(network, run.job.model, loaded, folder)
        if backbone.trainable_weights:
            _save_checked(network, folder, ARCHITECTURE, INITIAL_WEIGHTS)
        else:
            with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
                _save_checked(head, Location.parse(scratch), ARCHITECTURE, INITIAL_WEIGHTS)
            key = _store_backbone(run, backbone, recipe)
            (folder / ARCHITECTURE).write_bytes(network.to_json().encode())
            (folder / HEAD_WEIGHTS).write_bytes(encode_head(head.get_weights()))
    return ExportSummary(
        backbone=run.job.model.backbone_name,
        backbone_key=key,
        feature_width=backbone.output_shape[-1],
        parameters=network.count_params(),
        warm_start=counts,
        has_new_head=is_new(head),
        has_linear_head=run.job.model.backbone_name is not None or _is_one_dense_layer(head),
    )


def _is_one_dense_layer(head: keras.Model) -> bool:
    idle = keras.layers.InputLayer | keras.layers.Dropout
    match [each for each in head.operations if not isinstance(each, idle)]:
        case [keras.layers.Dense() as layer]:
            return layer.activation is keras.activations.linear and layer.use_bias and len(layer.weights) == 2
    return False


@contextmanager
def _building(run: Run) -> Iterator[None]:
    with on_the_cpu():
        keras.backend.clear_session(free_memory=False)  # Unnamed layers get the same names in every process.
        keras.utils.set_random_seed(run.job.train.seed)
        yield


def _store_backbone(run: Run, backbone: keras.Model, recipe: Recipe) -> str:
    def write(draft: Location) -> BackboneSummary:
        just_stored.clear()
        just_stored[key] = _save_checked(backbone, draft, KERAS_ARCHITECTURE, KERAS_WEIGHTS)
        with (draft / KERAS_WEIGHTS).local_copy() as file:
            digests = digests_in_weights(file)
        return BackboneSummary(
            feature_width=backbone.output_shape[-1],
            parameters=backbone.count_params(),
            layers=layer_rows(backbone),
            digests=digests,
        )

    dinov2.keep_trained_positions(backbone)
    key = key_of_backbone(backbone, recipe)
    ensure_stored(run.store, run.pin(backbone_folder(run.store, "keras", key)), write)
    return key


def _build(run: Run, recipe: Recipe, classes: int) -> keras.Model:
    job = run.job
    if job.model.backbone_name is None:
        return join(*own_model(job, recipe.shape, classes))
    backbone = named_backbone(run, job.model.backbone_name, recipe.shape)
    keras.utils.set_random_seed(job.train.seed)  # A download builds a model too, which drew numbers.
    return join(backbone, new_head(backbone.output_shape[-1], classes, job.model.dropout))


def _save_checked(model: keras.Model, folder: Location, architecture: str, weights: str) -> keras.Model:
    """Returns the copy that was read back."""
    save_model(model, folder / architecture, folder / weights)
    described = (folder / architecture).read_bytes().decode()
    for name, registered in keras.saving.get_custom_objects().items():
        if json.dumps(name) in described and not registered.__module__.startswith(("keras.", "keras_hub.")):
            raise UserError(
                f'The model uses "{name}" from {registered.__module__}, and would load only where that is '
                "imported. Build it from layers of Keras and keras-hub, and from keras.ops."
            )
    try:
        reloaded = read_model(Output(folder, {}, None), architecture, weights)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"The model cannot be loaded again once it is saved: {root_cause(error)}\n"
            "Build it from layers of Keras and keras-hub, without Python lambdas."
        ) from None
    for before, after in zip(model.weights, reloaded.weights, strict=True):
        if not np.isfinite(before.numpy()).all():
            raise UserError(f"{before.path} starts with NaN or infinite values. Start from other weights.")
        if not np.allclose(before.numpy(), after.numpy(), atol=1e-6):
            raise UserError(f"{before.path} changes when it is saved and loaded. Replace its layer.")
    return reloaded
