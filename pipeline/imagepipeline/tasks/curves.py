"""Scores of the probabilities themselves, which no threshold changes."""

from collections.abc import Iterable

import numpy as np

from imagepipeline.artifacts.metrics import Calibration, CalibrationBin, Estimate
from imagepipeline.tasks.intervals import from_variance, wilson

_CALIBRATION_BINS = 10

Column = tuple[int, np.ndarray, np.ndarray, np.ndarray]
"""A class's position, the probabilities for it, and which pictures are inside it and which outside."""


def areas_under_roc(columns: Iterable[Column], pictures: int) -> tuple[dict[int, Estimate], Estimate | None]:
    """Returns each class against the rest, and their mean, with DeLong's variance."""
    areas, influence = {}, np.zeros(pictures)
    for at, scores, inside, outside in columns:
        if not (inside.any() and outside.any()):
            continue
        beats = _share_below(scores[outside], scores[inside])
        beaten = 1 - _share_below(scores[inside], scores[outside])
        area, own_influence = beats.mean(), np.zeros(pictures)
        own_influence[inside], own_influence[outside] = (
            (beats - area) / len(beats),
            (beaten - area) / len(beaten),
        )
        areas[at] = from_variance(area, float(own_influence @ own_influence), min(len(beats), len(beaten)))
        influence += own_influence
    if not areas:
        return {}, None
    mean = float(np.mean([area.value for area in areas.values()]))
    return areas, from_variance(mean, float(influence @ influence) / len(areas) ** 2, pictures)


def _share_below(others: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns the share of `others` that lie below each score. A tie counts as half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(others))


def calibration_of(probabilities: np.ndarray, came_true: np.ndarray) -> Calibration:
    """Returns a reliability diagram of equal-width bins, and the expected calibration error."""
    positions = np.minimum((probabilities * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    bins, error = [], 0.0
    for position in np.unique(positions):
        inside = positions == position
        pictures, hits = int(inside.sum()), int(came_true[inside].sum())
        confidence = float(probabilities[inside].mean())
        bins.append(
            CalibrationBin(
                pictures=pictures, confidence=confidence, accuracy=wilson(hits / pictures, pictures)
            )
        )
        error += abs(confidence * pictures - hits) / len(probabilities)
    return Calibration(bins=bins, error=error)
