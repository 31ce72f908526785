"""What training asks of a task. Only the methods that build graphs import TensorFlow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from imagepipeline.hooks import load_hook
from imagepipeline.spec import Job

Loss = Callable[[Any, Any], Any]
"""Maps tensors of targets and logits to a loss for each target."""
Metric = Callable[[np.ndarray, np.ndarray], float]
"""Maps targets and probabilities to a number, where higher is better."""

TEMPERATURES = (0.02, 50.0)


class Calibrator(NamedTuple):
    """Changes logits so that a probability of 0.9 is right nine times in ten."""

    temperature: float = 1.0
    corrections: tuple[tuple[float, float], ...] | None = None
    """For each label, a factor and then an offset, which follow the temperature."""

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        if not self.corrections:
            return logits / self.temperature
        factors, offsets = np.array(self.corrections, np.float32).T
        return logits / self.temperature * factors + offsets


class Learning(ABC):
    """Targets are integers with a row for each picture, and weights have the same shape."""

    metrics: Mapping[str, Metric]
    onnx_activation: str
    """The ONNX operator that computes `probabilities`."""

    @abstractmethod
    def targets(self, rows: pa.Table, classes: Sequence[str]) -> np.ndarray:
        """Reads rows of a dataset's manifest."""

    @abstractmethod
    def target_shape(self, classes: int) -> list[int | None]: ...

    @abstractmethod
    def weights(self, targets: np.ndarray, of_pictures: np.ndarray, balance: float) -> np.ndarray:
        """Lifts what is rare, by the power `balance`, so that the weights average 1."""

    @abstractmethod
    def counts(self, targets: np.ndarray, classes: int) -> np.ndarray:
        """Returns how many of the pictures each class has."""

    @abstractmethod
    def loss(self, job: Job) -> Loss: ...

    @abstractmethod
    def crossentropy(
        self, targets: np.ndarray, logits: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Returns the default loss's weighted sum, and its gradient for the logits."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def activation(self, name: str) -> Any:
        """Returns `probabilities` as a Keras layer."""

    @abstractmethod
    def as_logits(self, scores: Any, are_probabilities: bool) -> Any:
        """Makes logits of the Keras tensor in which a user's own model ends."""

    @abstractmethod
    def calibrate(self, targets: np.ndarray, logits: np.ndarray) -> Calibrator: ...

    @abstractmethod
    def right(self, targets: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Returns whether each picture is wholly right."""

    @abstractmethod
    def tallies(self, targets: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns for each class the pictures that have it, that are given it, and that are both."""

    def class_scores(self, targets: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        """Returns `pictures`, `precision`, `recall` and `f1` for each class. What is undefined is 0."""
        actual, predicted, right = self.tallies(targets, probabilities)
        return {
            "pictures": actual,
            "precision": right / np.maximum(predicted, 1),
            "recall": right / np.maximum(actual, 1),
            "f1": 2 * right / np.maximum(actual + predicted, 1),
        }

    def class_mean(self, name: str) -> Metric:
        def mean(targets: np.ndarray, probabilities: np.ndarray) -> float:
            scores = self.class_scores(targets, probabilities)
            return scores[name][scores["pictures"] > 0].mean() if scores["pictures"].any() else 0.0

        return mean

    def measure(self, job: Job, targets: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        """Returns the accuracy and the job's `metrics`."""
        probabilities = self.probabilities(logits)
        return {
            name: float(
                (self.metrics.get(name) or load_hook(job, "train.metrics", name))(targets, probabilities)
            )
            for name in ("accuracy", *job.train.metrics)
        }
