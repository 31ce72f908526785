"""Plans a training without importing TensorFlow: its phases, its key and its task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.conversions import backbone_key_of
from imagepipeline.artifacts.exports import check_backbone, export_summary
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run, StageResult, Work
from imagepipeline.artifacts.trainings import TrainingKeys, TrainingSummary, epochs_of
from imagepipeline.launch import LaunchSpec, launch
from imagepipeline.model.backbones import SHORT_NAMES, backbone_named, has_text_half
from imagepipeline.model.texts import text_vectors
from imagepipeline.runtime.converting import ensure_backbone
from imagepipeline.runtime.hardware import needs_own_process
from imagepipeline.spec import Job
from imagepipeline.spec.cluster import ROLES
from imagepipeline.spec.train import PhaseSettings, trainers
from imagepipeline.training.checkpoints import Checkpoints, remove_older_checkpoints
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import Json
from imagepipeline_data.storage.outputs import Output

_DEFAULT_EPOCHS = {"head": 30, "model": 30, "fine_tune": 5}
_SGD_RATE_FACTOR = 10
_FINE_TUNING_RATES: dict[object, float] = {SHORT_NAMES["resnet18"]: 3e-4}
"""For backbones that hardly move at the cautious rate which the others get."""
_HOW_TO_TRAIN = {*PhaseSettings.model_fields, "optimizer", "loss", "monitor", "keep", "validation"}


@dataclass(frozen=True)
class Phase:
    name: Literal["head", "model", "fine_tune"]
    """`head` trains on cached features, and the others on pictures."""
    settings: PhaseSettings
    batch_size: int
    """Counts the pictures of one step, over all processes."""
    peak_rate: float
    is_last: bool

    @property
    def on_pictures(self) -> bool:
        return self.name != "head"

    def validation_batch(self, job: Job) -> int:
        return job.train.validation.batch_size or self.batch_size

    def total_steps(self, steps_per_epoch: int) -> int:
        epochs, steps = self.settings.epochs, self.settings.steps
        if steps and not epochs:
            return steps
        by_epochs = (epochs or max(_DEFAULT_EPOCHS[self.name], self.settings.min_epochs)) * steps_per_epoch
        if not epochs:
            by_epochs = max(by_epochs, self.settings.min_steps)
        return min(by_epochs, steps or by_epochs)

    def rate(self, step: int, total_steps: int) -> float:
        """Returns the learning rate of a step, counting from 0."""
        warmup = self.settings.warmup_steps
        if step < warmup:
            return self.peak_rate * (step + 1) / warmup
        if self.settings.schedule == "constant":
            return self.peak_rate
        return self.peak_rate * (1 + math.cos(math.pi * (step - warmup) / (total_steps - warmup))) / 2


def phases_of(job: Job, *, frozen_backbone: bool) -> list[Phase]:
    """Returns the job's one or two phases.

    Settings that need pictures or choose layers apply to the last phase, which is fine-tuning if that is on.
    """
    train = job.train
    unfreezes = bool(train.layers) or train.freeze_layers is not None
    needs_pictures = unfreezes or train.augment.is_on or train.input or train.step
    factor = _SGD_RATE_FACTOR if train.optimizer.name == "sgd" else 1
    is_alone = train.fine_tune is None
    if frozen_backbone and not (is_alone and needs_pictures):
        head_rate = 1e-2 if train.optimizer.name == "sgd" else 2e-3
        first = Phase("head", train, train.batch_size, train.learning_rate or head_rate, is_alone)
    else:
        rate = train.learning_rate or (1e-4 if frozen_backbone and unfreezes else 1e-3) * factor
        first = Phase("model", train, _step_size(job, train.batch_size), rate, is_alone)
    if train.fine_tune is None:
        return [first]
    backbone = backbone_named(job.model.backbone_name) if job.model.backbone_name else None
    rate = train.fine_tune.learning_rate or _FINE_TUNING_RATES.get(backbone, 1e-5) * factor
    return [
        first,
        Phase("fine_tune", train.fine_tune, _step_size(job, train.fine_tune.batch_size), rate, True),
    ]


def uses_gradient_steps(job: Job) -> bool:
    """True if the job sets dropout or an optimizer setting. If not, L-BFGS fits a new head on features."""
    return bool(job.model.dropout or job.train.model_dump(include=_HOW_TO_TRAIN, exclude_defaults=True))


def uses_names(job: Job) -> bool:
    """Whether the head starts from the classes' names: one that is solved for, on a text-image backbone."""
    is_solved = not (uses_gradient_steps(job) or phases_of(job, frozen_backbone=True)[0].on_pictures)
    return has_text_half(job.model) and is_solved and not job.model.warm_start


def kernel_of_names(store: Store, job: Job, classes: Sequence[str]) -> np.ndarray | None:
    """Returns the kernel that takes features to the logits of the names, if the job's head uses them."""
    if not uses_names(job):
        return None
    texts = text_vectors(store, job.model, job.captions(classes))
    return texts.scale * texts.vectors.T


def _step_size(job: Job, batch_size: int) -> int:
    processes = trainers(job.cluster)
    if job.cluster.strategy == "parameter_server":  # Each worker's share is a step of its own.
        return batch_size if job.train.batch_per_worker else math.ceil(batch_size / processes)
    return batch_size * processes if job.train.batch_per_worker else batch_size


def phases_of_run(run: Run) -> list[Phase]:
    return phases_of(run.job, frozen_backbone=export_summary(run.output("export")).backbone_key is not None)


def training_keys(run: Run) -> TrainingKeys:
    phases = phases_of_run(run)
    return TrainingKeys(
        run, [phase.batch_size for phase in phases], phases[-1].on_pictures, uses_names(run.job)
    )


def checkpoints_of(task: LaunchSpec) -> Location:
    return layout.CHECKPOINTS.at(task.run.store, task.output.name)


def discard_if_continued(run: Run, fold: int | None) -> None:
    """Sets aside the run's training if an earlier release began it from the checkpoint of a shorter one.

    That release stored such a training under the key of a fresh one, though it is another model.
    """
    store, keys, last = run.store, training_keys(run), phases_of_run(run)[-1]
    if not last.settings.epochs or (key := keys.output(fold)) == keys.format_1(fold):
        return
    training, checkpoints = layout.TRAININGS.at(store, key), layout.CHECKPOINTS.at(store, key)
    if store.finished(training):
        epochs = epochs_of(training)
    else:
        begun = Checkpoints(store, checkpoints / last.name).latest()
        epochs = begun.progress.epochs if begun else []
    if not _follows_schedule(last, [each for each in epochs if each["phase"] == last.name]):
        for folder in filter(Location.exists, (checkpoints, training)):
            store.set_aside(folder, Damaged(f"{folder} went on from a shorter training.", folder.uri))


def _follows_schedule(phase: Phase, epochs: list[Json]) -> bool:
    """Whether each recorded epoch ended at the step and the learning rate that this phase gives it."""
    if not epochs:
        return True
    steps_per_epoch = epochs[0]["step"]
    total = phase.total_steps(steps_per_epoch)
    return all(
        each["step"] == min(each["epoch"] * steps_per_epoch, total)
        and math.isclose(each.get("learning_rate", math.nan), phase.rate(each["step"] - 1, total))
        for each in epochs
    )


def _has_version(run: Run) -> bool:
    """Whether a version of the run's model was trained on the same pictures and settings."""
    inputs, history = training_keys(run).inputs, Registry(run.store, run.job.name).history()
    return any(verdict.inputs == inputs for verdict in history.promotions.values())


def ensure_trained(run: Run, fold: int | None = None) -> StageResult:
    """Launches the training of the run's model, or of one fold's, unless the store has it."""
    job, phases = run.job, phases_of_run(run)
    check_backbone(run, run.output("export"), quick=True)
    if job.model.precision == "int8":
        if phases[-1].on_pictures:
            raise UserError(
                "model.precision is int8, which needs a backbone that stays frozen and whose features are "
                "cached, but this job trains on pictures. Set it to float32, or freeze the backbone and "
                "remove train.fine_tune, layers, freeze_layers, augment, input and step."
            )
        ensure_backbone(run)  # The training's key depends on it.
    if phases[-1].settings.epochs and not _has_version(run):  # An upgrade must not retrain a version.
        discard_if_continued(run, fold)
    task = LaunchSpec(
        "train",
        "imagepipeline.training.session:perform",
        run,
        run.pin(layout.TRAININGS.at(run.store, training_keys(run).output(fold))),
        {"fold": fold},
        roles=ROLES if fold is None else ("chief", "worker", "ps"),
    )
    is_new = not run.store.finished(task.output)
    if is_new:
        run.pin(checkpoints_of(task))
        run.pin(picture_cache(run.store, job.image).folder)
        if not phases[0].on_pictures:
            ensure_backbone(run)
        # A container may have no network, so the texts are cached from here.
        kernel_of_names(run.store, job, Dataset.open(run.output("preprocess")).classes)
    if backbone_key := backbone_key_of(run):
        run.pin(feature_cache(run.store, backbone_key).folder)
    launch(replace(task, own_process=needs_own_process(job)))  # Converting may have started TensorFlow.
    is_default = job.train.checkpoints == type(job.train.checkpoints)()
    if is_new and is_default and not run.store.was_absent(checkpoints_of(task)):
        remove_older_checkpoints(checkpoints_of(task))  # They were only for resuming, and are large.
    summary = Output.open(task.output).summary_as(TrainingSummary).as_json()
    embedded = summary.pop("embedded")
    return StageResult(task.output, summary, Work(embedded=embedded if is_new else 0))
