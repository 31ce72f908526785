"""Lays one picture over another, and says how much of their detail then agrees.

1. A disc from the middle of one picture is tried at every angle, plain and mirrored, against discs of several
   sizes all over the other. Sampled along rings, that is one matrix product.
2. The best guesses are refined to an affine map, by maximizing the enhanced correlation coefficient.
3. The pictures are compared in 8 x 8 patches. In each, only changes *along* its main edge count. Outlines,
   frames and ruled lines, which look-alikes share, have none. The likeness is the median correlation of the
   patches, so that a part of the scene may have moved or been covered.

Unlike keypoints, this works on thumbnails, and takes a millisecond or two.
"""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from imagepipeline_data.relatives.thumbnails import SIDE, blurred, is_lit, thumbnail

_CENTRE = np.full(2, (SIDE - 1) / 2)
_ANGLES, _RADII = 24, SIDE * np.array([0.07, 0.15, 0.23, 0.30])
_SCALES, _SHIFTS = (0.62, 0.73, 0.855, 1, 1.17), SIDE * 0.055 * np.arange(-3, 4)
_WORTH_REFINING, _WORTH_COMPARING, _SETTLED = 0.58, 0.62, 0.85
_PATCHES, _NOISE, _LEAST_DETAIL = (8, 8), 0.2, 0.1


class View(NamedTuple):
    """A picture's brightness in three bands of frequency. The first two have an even contrast throughout."""

    coarse: np.ndarray
    middle: np.ndarray
    fine: np.ndarray
    lit: np.ndarray


def view_of(jpeg: bytes) -> View:
    pixels = thumbnail(jpeg)
    lit = is_lit(pixels).astype(np.float32)
    grey, weights = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32), lit + 1e-3
    weighted = np.stack([grey * weights, weights])

    def band(finest: float, coarsest: float) -> np.ndarray:
        return lit * (np.divide(*blurred(weighted, finest)) - np.divide(*blurred(weighted, coarsest)))

    def evened(values: np.ndarray, sigma: float, least_contrast: float) -> np.ndarray:
        return values / np.sqrt(blurred(values**2, sigma) + least_contrast**2)

    return View(evened(band(2, 7), 7, 3), evened(band(1, 3.5), 4, 2), band(0.6, 1.6), lit)


def likeness(one: View, other: View) -> float:
    """Returns about 0 for different photos, and nearly 1 for two that were cut from one."""
    guesses = [(*guess, *pair) for pair in ((one, other), (other, one)) for guess in _guesses(*pair)]
    best = 0.0
    for correlation, warp, first, second in sorted(guesses, key=lambda guess: -guess[0]):
        if correlation < _WORTH_REFINING or best > _SETTLED:
            break
        if (refined := _refined(first, second, warp)) is not None:
            best = max(best, _agreement(first, second, refined))
    return best


def _guesses(one: View, other: View) -> list[tuple[float, np.ndarray]]:
    """Returns the best plain and the best mirrored map from `one` to `other`, each with its correlation."""
    turns, turned, places, placed = _discs()
    correlations = _standardized(one.coarse.take(turned)) @ _standardized(other.coarse.take(placed)).T
    guesses = []
    for first in (0, _ANGLES):
        turn, place = divmod(int(correlations[first : first + _ANGLES].argmax()), len(places))
        linear = places[place, 2] * turns[first + turn]
        warp = np.column_stack([linear, _CENTRE + places[place, :2] - linear @ _CENTRE])
        guesses.append((float(correlations[first + turn, place]), warp))
    return guesses


@functools.cache
def _discs() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the turns as matrices, the places as shift and scale, and the pixels that each one samples."""
    angles = np.linspace(0, 2 * np.pi, _ANGLES, endpoint=False)
    rotations = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]).transpose(
        2, 0, 1
    )
    turns = np.concatenate([rotations, rotations * (1, -1)])
    disc = (rotations[:, None, :, 0] * _RADII[:, None]).reshape(-1, 2)
    places = np.array([(x, y, scale) for scale in _SCALES for x in _SHIFTS for y in _SHIFTS])

    def pixels_at(offsets: np.ndarray) -> np.ndarray:
        return (_CENTRE + offsets).round().clip(0, SIDE - 1).astype(int) @ (1, SIDE)

    return turns, pixels_at(disc @ turns), places, pixels_at(places[:, None, :2] + places[:, None, 2:] * disc)


def _standardized(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / np.sqrt(np.einsum("ij,ij->i", centred, centred) + 1e-6)[:, None]


def _refined(one: View, other: View, warp: np.ndarray) -> np.ndarray | None:
    """Works at half the size first. Returns None if the pictures do not fit."""

    def refine(first: np.ndarray, second: np.ndarray, start: np.ndarray) -> tuple[float, np.ndarray]:
        until = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 3e-3
        mask, blur = np.ones_like(second, np.uint8), 1  # Neither changes anything.
        start = start.astype(np.float32)
        return cv2.findTransformECC(first, second, start, cv2.MOTION_AFFINE, until, mask, blur)

    try:
        correlation, warp = refine(one.coarse[::2, ::2], other.coarse[::2, ::2], warp / (1, 1, 2))
        return (
            refine(one.middle, other.middle, warp * (1, 1, 2))[1] if correlation > _WORTH_COMPARING else None
        )
    except cv2.error:  # That is how it reports that it does not converge.
        return None


def _agreement(one: View, other: View, warp: np.ndarray) -> float:
    fine, lit = (
        cv2.warpAffine(plane, warp, (SIDE, SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        for plane in (other.fine, other.lit)
    )
    overlap = cv2.erode((lit > 0.99) * one.lit, np.ones((3, 3), np.uint8), borderValue=(0,))
    ours, theirs = (
        [cv2.Sobel(plane, -1, *axis, scale=1 / 8) * overlap for axis in ((1, 0), (0, 1))]
        for plane in (one.fine, fine)
    )
    tensors = np.array(
        [_structure_tensor(*pair) for pair in ((ours, ours), (theirs, theirs), (ours, theirs))]
    )
    xx, yy, xy = tensors[0] + tensors[1]
    along = np.arctan2(xy, xx - yy) / 2 + np.pi / 2
    direction = np.array([np.cos(along) ** 2, np.sin(along) ** 2, np.cos(along) * np.sin(along)])
    our_energy, their_energy, shared = (tensors * direction).sum(axis=1)
    correlations = shared / np.sqrt(np.maximum(our_energy * their_energy, 0) + 1e-8)

    # A patch counts by its area, unless it is flat in both pictures.
    area, energy = _in_patches(overlap), np.maximum(our_energy, their_energy).clip(0)
    weights = area * energy / (energy + _NOISE * area + 1e-9)
    if weights.mean() < _LEAST_DETAIL:
        return 0.0
    return float(np.quantile(correlations, 0.5, weights=weights, method="inverted_cdf"))


def _structure_tensor(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    """Takes two gradients, and returns the mean products xx, yy and xy + yx in each patch."""
    products = first[0] * second[0], first[1] * second[1], first[0] * second[1] + first[1] * second[0]
    return [_in_patches(each) for each in products]


def _in_patches(plane: np.ndarray) -> np.ndarray:
    return cv2.resize(plane, _PATCHES, interpolation=cv2.INTER_AREA).ravel()
