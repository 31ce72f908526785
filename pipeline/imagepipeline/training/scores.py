"""Scores logits while training goes on, and calibrates them at the end."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax, softmax

from imagepipeline.hooks import load_hook
from imagepipeline.spec import Job
from imagepipeline.spec.train import ACCURACIES

Metric = Callable[[np.ndarray, np.ndarray], float]
"""A metric maps labels and probabilities to a number, where higher is better."""

_TEMPERATURES = (0.02, 50.0)


def class_scores(labels: np.ndarray, logits: np.ndarray) -> dict[str, np.ndarray]:
    """Returns `pictures`, `precision`, `recall` and `f1` for each class. What is undefined is 0."""
    classes, predictions = logits.shape[1], logits.argmax(axis=1)
    actual, predicted, right = (
        np.bincount(each, minlength=classes) for each in (labels, predictions, labels[predictions == labels])
    )
    return {
        "pictures": actual,
        "precision": right / np.maximum(predicted, 1),
        "recall": right / np.maximum(actual, 1),
        "f1": 2 * right / np.maximum(actual + predicted, 1),
    }


def _class_mean(name: str) -> Metric:
    def mean(labels: np.ndarray, probabilities: np.ndarray) -> float:
        scores = class_scores(labels, probabilities)
        return scores[name][scores["pictures"] > 0].mean()

    return mean


def _top(count: int) -> Metric:
    def share(labels: np.ndarray, probabilities: np.ndarray) -> float:
        best = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
        return (best == labels[:, None]).any(axis=1).mean()

    return share


def _accuracy(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return (probabilities.argmax(axis=1) == labels).mean()


def _auc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Returns the mean one-against-the-rest AUC, or 0.5 if only one class is present."""
    from sklearn.metrics import roc_auc_score

    present = np.unique(labels)
    if len(present) < 2:
        return 0.5
    return float(np.mean([roc_auc_score(labels == each, probabilities[:, each]) for each in present]))


METRICS: dict[str, Metric] = {
    **dict.fromkeys(ACCURACIES, _accuracy),
    **{name: _class_mean(name) for name in ("precision", "recall", "f1")},
    "balanced_accuracy": _class_mean("recall"),
    "auc": _auc,
    "top_5_accuracy": _top(5),
}


def compute_metrics(job: Job, labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    """Returns the accuracy and the job's `metrics`."""
    probabilities = softmax(logits, axis=1)
    return {
        name: float((METRICS.get(name) or load_hook(job, "train.metrics", name))(labels, probabilities))
        for name in ("accuracy", *job.train.metrics)
    }


def fit_temperature(labels: np.ndarray, logits: np.ndarray) -> float:
    """Returns what to divide logits by, so that a score of 0.9 is right nine times in ten.

    As in Platt's scaling, n pictures are taken to leave a doubt of 1 in n + 2. Otherwise a validation
    split without mistakes would drive every score to 1.
    """
    from scipy.optimize import minimize_scalar  # Slow to import, and only the chief gets here.

    if not len(labels):
        return 1.0
    count, classes = logits.shape
    smoothing = 1 / (count + 2)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(logits / np.float32(np.exp(log_temperature)), axis=1)
        right = logs[np.arange(count), labels].mean(dtype=np.float64)
        wrong = (logs.sum(dtype=np.float64) / count - right) / (classes - 1)
        return -((1 - smoothing) * right + smoothing * wrong)

    return float(np.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded").x))
