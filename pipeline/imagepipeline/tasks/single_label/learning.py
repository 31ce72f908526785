"""A target is the position of the picture's class, and the probabilities of a picture add up to 1."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from imagepipeline.hooks import load_hook
from imagepipeline.spec import Job
from imagepipeline.spec.train import ACCURACIES, CROSSENTROPIES
from imagepipeline.tasks.learning import TEMPERATURES, Calibrator, Learning, Loss


class Softmax(Learning):
    onnx_activation = "Softmax"

    def __init__(self) -> None:
        self.metrics = {
            **dict.fromkeys(ACCURACIES, lambda labels, scores: self.right(labels, scores).mean()),
            **{name: self.class_mean(name) for name in ("precision", "recall", "f1")},
            "balanced_accuracy": self.class_mean("recall"),
            "auc": partial(_against_the_rest, "roc_auc_score"),
            "average_precision": partial(_against_the_rest, "average_precision_score"),
            "top_5_accuracy": _top_5,
        }

    def targets(self, rows: pa.Table, classes: Sequence[str]) -> np.ndarray:
        return rows["class_index"].to_numpy()

    def target_shape(self, classes: int) -> list[int | None]:
        return [None]

    def weights(self, targets: np.ndarray, of_pictures: np.ndarray, balance: float) -> np.ndarray:
        weights = of_pictures / np.bincount(targets)[targets] ** balance
        return (weights / weights.mean() if weights.any() else weights).astype(np.float32)

    def counts(self, targets: np.ndarray, classes: int) -> np.ndarray:
        return np.bincount(targets, minlength=classes)

    def loss(self, job: Job) -> Loss:
        import keras
        import tensorflow as tf

        name = job.train.loss
        if name in CROSSENTROPIES:
            return tf.nn.sparse_softmax_cross_entropy_with_logits
        if ":" in name:
            return load_hook(job, "train.loss", name)
        function = keras.losses.get(name)
        return lambda labels, logits: function(tf.one_hot(labels, logits.shape[-1]), tf.nn.softmax(logits))

    def crossentropy(
        self, targets: np.ndarray, logits: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        from scipy.special import log_softmax

        logs, own = log_softmax(logits, axis=1), (np.arange(len(targets)), targets)
        errors = np.exp(logs)
        errors[own] -= 1
        errors *= weights[:, None]
        return -float(logs[own].astype(float) @ weights), errors

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        return softmax(logits, axis=1)

    def activation(self, name: str) -> Any:
        import keras

        return keras.layers.Softmax(name=name, dtype="float32")

    def as_logits(self, scores: Any, are_probabilities: bool) -> Any:
        """A single output speaks for the second of two classes."""
        import keras

        if scores.shape[-1] == 1:
            # The first class gets 1 - p, or a logit of 0.
            scale, offset = (-1.0, 1.0) if are_probabilities else (0.0, 0.0)
            first = keras.layers.Rescaling(scale, offset, name="first_class")(scores)
            scores = keras.layers.Concatenate(name="both_classes")([first, scores])
        return keras.ops.log(scores + 1e-12) if are_probabilities else scores

    def calibrate(self, targets: np.ndarray, logits: np.ndarray) -> Calibrator:
        return Calibrator(fit_temperature(targets, logits))

    def right(self, targets: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1) == targets

    def tallies(self, targets: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, ...]:
        predictions = probabilities.argmax(axis=1)
        kinds = targets, predictions, targets[predictions == targets]
        return tuple(self.counts(each, probabilities.shape[1]) for each in kinds)


def _top_5(labels: np.ndarray, probabilities: np.ndarray) -> float:
    best = np.argsort(-probabilities, axis=1, kind="stable")[:, :5]
    return (best == labels[:, None]).any(axis=1).mean()


def _against_the_rest(name: str, labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Returns the classes' mean of one of scikit-learn's scores, or 0.5 if only one class is present."""
    from sklearn import metrics

    present, score = np.unique(labels), getattr(metrics, name)
    if len(present) < 2:
        return 0.5
    return float(np.mean([score(labels == each, probabilities[:, each]) for each in present]))


def fit_temperature(labels: np.ndarray, logits: np.ndarray) -> float:
    """Returns what to divide logits by.

    As in Platt's scaling, n pictures are taken to leave a doubt of 1 in n + 2. Otherwise a validation
    split without mistakes would drive every score to 1.
    """
    from scipy.optimize import minimize_scalar  # Slow to import, and only the chief gets here.
    from scipy.special import log_softmax

    if not len(labels):
        return 1.0
    count, classes = logits.shape
    smoothing = 1 / (count + 2)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(logits / np.float32(np.exp(log_temperature)), axis=1)
        right = logs[np.arange(count), labels].mean(dtype=np.float64)
        wrong = (logs.sum(dtype=np.float64) / count - right) / (classes - 1)
        return -((1 - smoothing) * right + smoothing * wrong)

    return float(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES), method="bounded").x))
