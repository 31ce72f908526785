"""Sums a picture up in a few bytes that flipping, turning, cropping and a new exposure hardly change.

A signature stands for two histograms over the picture's middle, which know nothing of where a pixel lies:

    colour:  brightness x hue x saturation
    texture: brightness x detail x the brightness around it, which is all that a grey picture has

Brightness is taken by its rank, and the rest relative to the picture's mean, so exposure drops out. The
square roots of the bins are projected at random. So the distance between two signatures estimates the
Hellinger distance between their histograms. Ledgers keep signatures: the method cannot change without them.
"""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

from imagepipeline_data.relatives.thumbnails import SIDE, blurred, is_lit, thumbnail

LENGTH = 192
_COLOUR_BINS, _TEXTURE_BINS = (5, 32, 4), (8, 6, 6)
_VIVID = 10
"""A pixel with less chroma counts for less, since its hue is mostly noise."""


def signatures_of(jpegs: Sequence[bytes]) -> np.ndarray:
    """Returns `[pictures, LENGTH]` of `int8`. It works on all the pictures at once, so pass a few dozen."""
    count, (sampled, centrality) = len(jpegs), _sample()
    stacked = np.concatenate([thumbnail(jpeg) for jpeg in jpegs])
    planes = cv2.split(cv2.cvtColor(stacked, cv2.COLOR_RGB2YCrCb))

    def sample_of(plane: np.ndarray) -> np.ndarray:
        return plane.reshape(count, -1).take(sampled, axis=1)

    weights = (sample_of(is_lit(stacked)) + np.float32(1e-4)) * centrality
    weights /= weights.sum(axis=1, keepdims=True)

    def relative(values: np.ndarray, least: float) -> np.ndarray:
        return values / (values + (values * weights).sum(axis=1, keepdims=True) + least)

    shares = _histograms([(sample_of(planes[0]) + np.float32(0.5)) / 256], (256,), weights)
    ranks = shares.cumsum(axis=1) - shares / 2
    whole = np.stack([cv2.LUT(*each) for each in zip(planes[0].reshape(-1, SIDE, SIDE), ranks, strict=True)])
    rank, around = sample_of(whole), sample_of(blurred(whole, 5))
    detail = relative(sample_of(blurred(np.abs(whole - blurred(whole, 1.2)), 1.5)), 1e-4)
    chroma, hue = cv2.cartToPolar(*(sample_of(plane) - np.float32(128) for plane in planes[1:]))
    vivid = weights * np.minimum(chroma / _VIVID, 1)
    colour = _histograms([rank, hue / (2 * np.pi), relative(chroma, 1)], _COLOUR_BINS, vivid)
    texture = _histograms([rank, detail, around], _TEXTURE_BINS, weights)
    projected = np.sqrt(np.c_[colour, texture]) @ _projection()
    return projected.round().clip(-127, 127).astype(np.int8)


def _histograms(axes: Sequence[np.ndarray], bins: Sequence[int], weights: np.ndarray) -> np.ndarray:
    """Returns a flat histogram for each picture. The values along each axis run from 0 to 1."""
    cells = np.arange(len(weights), dtype=np.int32)[:, None]
    for values, count in zip(axes, bins, strict=True):
        cells = cells * count + (values * (count - 1e-3)).astype(np.int32)
    totals = np.bincount(cells.ravel(), weights.ravel(), len(weights) * int(np.prod(bins)))
    return totals.reshape(len(weights), -1).astype(np.float32)


@functools.cache
def _sample() -> tuple[np.ndarray, np.ndarray]:
    """Returns every other pixel of the largest disc, and weights that favour the middle, which crops keep."""
    rows, columns = np.indices((SIDE, SIDE)).reshape(2, -1)
    radius = np.hypot(rows - (SIDE - 1) / 2, columns - (SIDE - 1) / 2) / (SIDE / 2)
    sampled = np.flatnonzero((radius < 0.96) & ((rows + columns) % 2 == 0))
    return sampled, ((1.05 - radius[sampled]) ** 0.7).astype(np.float32)


@functools.cache
def _projection() -> np.ndarray:
    shape = int(np.prod(_COLOUR_BINS) + np.prod(_TEXTURE_BINS)), LENGTH
    random = np.random.RandomState(0)  # Its stream never changes.
    return random.choice(np.array([-20, 20], np.float32), shape)
