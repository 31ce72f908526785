"""A target has a cell for each label: 1, 0, or -1 for unknown. Each label has a probability of its own."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.hooks import load_hook
from imagepipeline.spec import Job
from imagepipeline.spec.train import CROSSENTROPIES
from imagepipeline.tasks.learning import TEMPERATURES, Calibrator, Learning, Loss
from imagepipeline_data.sources.labelling import SEVERAL_LABELS, Labels

UNKNOWN = -1
_FACTOR_SPREAD, _OFFSET_SPREAD = 0.3, 3.0
"""Priors for each label's calibration, so that one with few pictures stays near what all share."""


def cells_of(labels: Labels, classes: Sequence[str]) -> np.ndarray:
    """Returns the targets that these texts stand for. Labels outside `classes` are passed over."""
    cells = np.zeros((len(labels), len(classes)), np.int8)
    for value, (rows, names) in (
        (1, SEVERAL_LABELS.members(labels)),
        (UNKNOWN, SEVERAL_LABELS.unknowns(labels)),
    ):
        columns = pc.index_in(names, pa.array(classes, pa.string())).fill_null(-1).to_numpy()
        cells[rows[columns >= 0], columns[columns >= 0]] = value
    return cells


class Sigmoids(Learning):
    """While it trains, a label counts as given above a probability of 0.5."""

    onnx_activation = "Sigmoid"

    def __init__(self) -> None:
        self.metrics = {
            "accuracy": lambda targets, scores: self.right(targets, scores - 0.5).mean(),
            "binary_accuracy": lambda targets, scores: (targets == (scores > 0.5))[targets != UNKNOWN].mean(),
            **{name: self.class_mean(name) for name in ("precision", "recall", "f1")},
            "balanced_accuracy": lambda targets, scores: _label_mean("roc_auc_score", targets, scores > 0.5),
            "auc": partial(_label_mean, "roc_auc_score"),
            "average_precision": partial(_label_mean, "average_precision_score"),
        }

    def targets(self, rows: pa.Table, classes: Sequence[str]) -> np.ndarray:
        return cells_of(rows["label"], classes)

    def target_shape(self, classes: int) -> list[int | None]:
        return [None, classes]

    def weights(self, targets: np.ndarray, of_pictures: np.ndarray, balance: float) -> np.ndarray:
        """Each label is a choice between two classes. An unknown cell weighs nothing."""
        weights = np.zeros(targets.shape, np.float32)
        for value in (0, 1):
            has = targets == value
            weights += has * (np.maximum(has.sum(axis=0), 1) ** -float(balance)).astype(np.float32)
        weights *= of_pictures[:, None]
        totals = weights.sum(axis=0, dtype=float)
        weights *= (targets != UNKNOWN).sum(axis=0) / np.where(totals > 0, totals, 1)
        return weights

    def counts(self, targets: np.ndarray, classes: int) -> np.ndarray:
        return (targets == 1).sum(axis=0)

    def loss(self, job: Job) -> Loss:
        import tensorflow as tf

        name = job.train.loss
        function: Loss = lambda flags, logits: tf.square(tf.sigmoid(logits) - flags)  # noqa: E731
        if name in CROSSENTROPIES:
            function = tf.nn.sigmoid_cross_entropy_with_logits
        elif ":" in name:
            function = load_hook(job, "train.loss", name)
        return lambda targets, logits: function(tf.maximum(tf.cast(targets, tf.float32), 0), logits)

    def crossentropy(
        self, targets: np.ndarray, logits: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        flags = targets == 1
        losses = _softplus(logits) - flags * logits
        return float(np.sum(losses * weights, dtype=float)), (self.probabilities(logits) - flags) * weights

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import expit

        return expit(logits)

    def activation(self, name: str) -> Any:
        import keras

        return keras.layers.Activation("sigmoid", name=name, dtype="float32")

    def as_logits(self, scores: Any, are_probabilities: bool) -> Any:
        import keras

        return (
            keras.ops.log(scores + 1e-7) - keras.ops.log(1 - scores + 1e-7) if are_probabilities else scores
        )

    def calibrate(self, targets: np.ndarray, logits: np.ndarray) -> Calibrator:
        """Platt's scaling for each label. The offsets undo what the weights for rare labels did."""
        from scipy.optimize import minimize

        if not len(targets) or not np.isfinite(logits).all():
            return Calibrator()
        labels, is_known, logits = logits.shape[1], targets != UNKNOWN, logits.astype(float)
        positives, negatives = ((targets == value).sum(axis=0) for value in (1, 0))
        # n pictures leave a doubt of 1 in n + 2, or a split without mistakes would drive every score to 1.
        aims = np.where(targets == 1, 1 - 1 / (positives + 2), 1 / (negatives + 2))
        spreads = np.repeat([np.inf, _FACTOR_SPREAD, _OFFSET_SPREAD], [1, labels, labels])

        def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
            shared, factors, offsets = np.split(vector, [1, 1 + labels])
            scaled = logits * np.exp(shared + factors)
            shifted = scaled + offsets
            errors = (self.probabilities(shifted) - aims) * is_known
            by_factor = (errors * scaled).sum(axis=0)
            loss = np.sum(_softplus(shifted) - aims * shifted, where=is_known)
            gradient = np.r_[by_factor.sum(), by_factor, errors.sum(axis=0)]
            return loss + np.square(vector / spreads).sum() / 2, gradient + vector / spreads**2

        bounds = [np.log(TEMPERATURES)] * (1 + labels) + [(None, None)] * labels
        best = minimize(objective, np.zeros(len(spreads)), jac=True, bounds=bounds, options={"ftol": 1e-7}).x
        shared, factors, offsets = np.split(best, [1, 1 + labels])
        corrections = tuple(zip(np.exp(factors).tolist(), offsets.tolist(), strict=True))
        return Calibrator(float(np.exp(-shared[0])), corrections)

    def right(self, targets: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return ((targets == (logits > 0)) | (targets == UNKNOWN)).all(axis=1)

    def tallies(self, targets: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, ...]:
        has, given = targets == 1, (probabilities > 0.5) & (targets != UNKNOWN)
        return tuple(each.sum(axis=0) for each in (has, given, has & given))


def _softplus(logits: np.ndarray) -> np.ndarray:
    """Several times as fast as `np.logaddexp`."""
    return np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))


def _label_mean(name: str, targets: np.ndarray, scores: np.ndarray) -> float:
    """Returns the mean of one of scikit-learn's scores over the labels that have both kinds of picture."""
    from sklearn import metrics

    found = [
        getattr(metrics, name)(cells[cells != UNKNOWN], column[cells != UNKNOWN])
        for cells, column in zip(targets.T, scores.T, strict=True)
        if 0 in cells and 1 in cells
    ]
    return float(np.mean(found)) if found else 0.5
