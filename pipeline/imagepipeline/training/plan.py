"""Plans a training without importing TensorFlow: its phases, its key and its task."""

import math
from dataclasses import dataclass
from typing import Literal

from imagepipeline.hooks import code_key
from imagepipeline.launch import Task, launch
from imagepipeline.model.features import feature_cache
from imagepipeline.runs import Outcome, Run, Work
from imagepipeline.spec import Job
from imagepipeline.spec.cluster import ROLES
from imagepipeline.spec.train import PhaseSettings, trainers
from imagepipeline_data.keys import key_of
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.store import read_summary

TRAINER_VERSION = 1
"""Raise this when the same settings would train another model, or old checkpoints no longer fit."""

_NO_BEARING_ON_THE_RESULT = {
    "checkpoints",
    "folds",
    "fresh_start",
    "log_every_steps",
    "stall_seconds",
    "threads",
}
_DEFAULT_EPOCHS = {"head": 30, "model": 30, "fine_tune": 5}
_SGD_RATE_FACTOR = 10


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
    rate = train.fine_tune.learning_rate or 1e-5 * factor
    return [
        first,
        Phase("fine_tune", train.fine_tune, _step_size(job, train.fine_tune.batch_size), rate, True),
    ]


def _step_size(job: Job, batch_size: int) -> int:
    processes = trainers(job.cluster)
    if job.cluster.strategy == "parameter_server":  # Each worker's share is a step of its own.
        return batch_size if job.train.batch_per_worker else math.ceil(batch_size / processes)
    return batch_size * processes if job.train.batch_per_worker else batch_size


def backbone_key_of(run: Run) -> str | None:
    return read_summary(run.output("export"))["backbone_key"]


def train_key(run: Run, fold: int | None = None) -> str:
    """Returns the key that names a training's output and checkpoints.

    It leaves out the number of all-reduce workers, so that a retry may resume on more or fewer.
    """
    job = run.job
    phases = phases_of(job, frozen_backbone=backbone_key_of(run) is not None)
    return key_of(
        TRAINER_VERSION,
        run.output("preprocess").name,
        run.output("export").name,
        job.train.model_dump(exclude=_NO_BEARING_ON_THE_RESULT),
        [phase.batch_size for phase in phases],
        (job.cluster.strategy, job.cluster.spares) if phases[-1].on_pictures else None,
        code_key(job, job.train.hooks.values()) if job.train.hooks else None,
        run.folder.name if job.train.fresh_start else None,
        None if fold is None else (fold, job.train.folds),
    )


def checkpoints_of(task: Task) -> Location:
    return task.run.store / f"checkpoints/{task.output.name}"


def ensure_trained(run: Run, fold: int | None = None) -> Outcome:
    """Launches the training of the run's model, or of one fold's, unless the store has it."""
    job = run.job
    task = Task(
        "train",
        "imagepipeline.training.session:perform",
        run,
        run.pin(run.store / f"trainings/{train_key(run, fold)}"),
        {"fold": fold},
        roles=ROLES if fold is None else ("chief", "worker", "ps"),
        own_process=job.train.configures_tensorflow,
    )
    is_new = not task.output.exists()
    if is_new:
        run.pin(checkpoints_of(task))
        run.pin(picture_cache(run.store, job.image).folder)
    if backbone_key := backbone_key_of(run):
        run.pin(feature_cache(run.store, backbone_key).folder)
    launch(task)
    summary = read_summary(task.output)
    embedded = summary.pop("embedded")
    return Outcome(task.output, summary, Work(embedded=embedded if is_new else 0))
