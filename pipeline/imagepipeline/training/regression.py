"""Logistic regression on features, fitted to convergence, with its penalty chosen by cross-validation.

scikit-learn's wants all the features in memory at once. This one takes them a block at a time.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController, threadpool_limits

from imagepipeline.tasks.learning import Learning
from imagepipeline.training.axes import main_axes
from imagepipeline_data.progress import so_far

DEFAULT_PENALTY = 10.0
"""For when there are too few pictures to choose one."""
_PENALTIES = (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 0.5)
"""Weaker ones take many more passes, and change few answers."""
_ENOUGH_HELD_OUT = 750
"""Further folds would only cost time."""
_MOST_PASSES = 500
ROUGH = 1e-3
_CLEARLY_WORSE = 1.01
"""Strong penalties can lie on a plateau, whose ripples must not end the search."""
_DAMPED_AXES = 48
_WORTH_THREADS = 100_000
_BIAS_PACE = 8.0
_REMEMBERED_STEPS = 5

_thread_pools = cache(ThreadpoolController)
"""Finding them takes as long as a small fit. Call it only once SciPy, which has its own BLAS, is imported."""


class Block(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def take(self, chosen: np.ndarray) -> Block:
        return Block(*(column[chosen] for column in self))


class Linear(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray

    @classmethod
    def zeros(cls, width: int, classes: int) -> Linear:
        return cls(np.zeros((width, classes), np.float32), np.zeros(classes, np.float32))

    def logits(self, features: np.ndarray) -> np.ndarray:
        """They lie class by class in memory, which halves the time of a softmax."""
        return (self.kernel.T @ features.T).T + self.bias


class Damping(NamedTuple):
    """Partial ZCA whitening: shrinks the main axes of the features, so that a penalty does not spare them.

    Let X [n, d] be the centred features, U [d, k] their k principal axes, and v [k] the variances along
    those, each plus the mean variance of a feature as a ridge. Then

        factors = (v[k] / v) ** (1/4)
        damped X = X + X U diag(factors - 1) U^T

    so the k-th axis and all lesser ones keep their scale. A power of 1/2 would be full whitening, which
    gives the k axes one variance; 1/4 goes halfway on a log scale. The map is symmetric, so it folds into
    a kernel. A fit on damped features takes fewer passes, and does a little better on new pictures.
    """

    axes: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, centred: np.ndarray) -> Damping:
        with threadpool_limits(1, "blas"):
            axes, variances = main_axes(centred, _DAMPED_AXES)
        variances += np.square(centred).mean() or 1
        return cls(axes, (variances[-1] / variances) ** 0.25)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features + (features @ self.axes * (self.factors - 1)) @ self.axes.T

    @property
    def inverse(self) -> Damping:
        return Damping(self.axes, 1 / self.factors)

    def folded_into(self, model: Linear) -> Linear:
        """Returns the model that gives for plain features what this one gives for damped ones."""
        return Linear(self(model.kernel.T).T, model.bias)


def fit(
    learning: Learning,
    blocks: Callable[[], Iterable[Block]],
    start: Linear,
    penalty: float,
    tolerance: float = 1e-5,
    after_step: Callable[[Linear], None] | None = None,
) -> Linear:
    """Minimises the sum of the weighted cross-entropies plus `penalty` times half the squared kernel.

    `blocks` starts a pass, of which each step of L-BFGS takes one. It ends when a step gains less than
    `tolerance` of the whole.
    """
    from scipy.optimize import minimize

    passes = itertools.count(1)

    def unpacked(vector: np.ndarray) -> Linear:
        rows = vector.reshape(-1, len(start.bias)).astype(np.float32)
        return Linear(rows[:-1], rows[-1] * np.float32(_BIAS_PACE))

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        model = unpacked(vector)
        gradient = np.vstack([penalty * model.kernel, np.zeros_like(model.bias)]).astype(float)
        loss = penalty * float(np.square(model.kernel, dtype=float).sum()) / 2
        for features, labels, weights in blocks():
            own, errors = learning.crossentropy(labels, model.logits(features), weights)
            loss += own
            gradient[:-1] += (errors.T @ features).T
            gradient[-1] += errors.sum(axis=0) * _BIAS_PACE
        so_far(f"pass {next(passes)}, loss {loss:.6g}")
        return loss, gradient.ravel()

    # BLAS's threads spin while they wait for each other, which on a busy host makes small fits crawl.
    with _thread_pools().limit(limits=1 if start.kernel.size < _WORTH_THREADS else None, user_api="blas"):
        solution = minimize(
            objective,
            np.vstack([start.kernel, start.bias / _BIAS_PACE]).ravel().astype(float),
            jac=True,
            method="L-BFGS-B",
            callback=(lambda vector: after_step(unpacked(vector))) if after_step else None,
            options={"ftol": tolerance, "maxiter": _MOST_PASSES, "maxcor": _REMEMBERED_STEPS},
        )
    return unpacked(solution.x)


def choose_penalty(learning: Learning, sample: Block, folds: np.ndarray, classes: int) -> float:
    """Lowers the penalty for as long as held-out pictures gain, by their loss once calibrated."""
    used = np.unique(folds)
    if len(used) < 2:
        return DEFAULT_PENALTY
    used = used[: int(np.ceil(_ENOUGH_HELD_OUT * len(used) / len(folds)))]
    parts = [(sample.take(folds != fold), sample.take(folds == fold)) for fold in used]
    held_out = Block(*map(np.concatenate, zip(*(test for _, test in parts), strict=True)))
    models = [Linear.zeros(sample.features.shape[1], classes) for _ in parts]
    losses: dict[float, float] = {}
    for penalty in _PENALTIES:
        models = [
            fit(learning, [train].__iter__, model, penalty, ROUGH)
            for (train, _), model in zip(parts, models, strict=True)
        ]
        logits = np.vstack(
            [model.logits(test.features) for (_, test), model in zip(parts, models, strict=True)]
        )
        calibrated = learning.calibrate(held_out.labels, logits)(logits)
        losses[penalty], _ = learning.crossentropy(held_out.labels, calibrated, held_out.weights)
        if losses[penalty] > _CLEARLY_WORSE * min(losses.values()):
            break
    return min(losses, key=losses.__getitem__)
