"""What fitting hands on to be published, whether the head was solved for or TensorFlow took steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.model.head import LinearHead
from imagepipeline.spec import Job
from imagepipeline.spec.train import CROSSENTROPIES
from imagepipeline.tasks import task_of
from imagepipeline.training.checkpoints import Progress
from imagepipeline.training.examples import Examples
from imagepipeline.training.held_out import Features, HeldOut
from imagepipeline_data.storage.documents import Json


@dataclass(frozen=True)
class PhaseResult:
    progress: Progress
    summary: Json
    changed_backbone: bool = False
    """If so, the features that the exported backbone gave no longer belong to the model."""
    out_of_fold: HeldOut | None = None
    """If there is this, the head has learnt from the validation split too."""
    warm_start_head: LinearHead | None = None
    """Beside `out_of_fold`, the head as it would be without that split."""


class Processes(NamedTuple):
    devices: dict[str, Json]
    """What each process works with, by its name."""
    embedded: int
    """How many pictures they passed through the backbone."""


@dataclass(frozen=True)
class Trained:
    phases: list[PhaseResult]
    processes: Processes
    layers: str
    """The table of the layers, and of which were trained."""
    logits: Callable[[Examples], np.ndarray]
    features: Features
    head_weights: list[np.ndarray]
    save_whole: Callable[[Classifier], None] | None = None
    """Saves a model that has weights of its own below the head. None for one on a stored backbone."""
    mixed_precision: bool = False


def validation_scores(job: Job, examples: Examples, logits: np.ndarray) -> dict[str, float]:
    learning = task_of(job.task).learning
    if job.train.loss in CROSSENTROPIES:
        loss, _ = learning.crossentropy(examples.labels, logits, examples.weights)
    else:
        import tensorflow as tf

        losses = learning.loss(job)(tf.constant(examples.labels, tf.int32), tf.constant(logits))
        loss = float(np.sum(losses * examples.weights))
    return {"loss": loss / len(examples), **learning.measure(job, examples.labels, logits)}
