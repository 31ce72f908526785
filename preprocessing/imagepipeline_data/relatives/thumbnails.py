"""The small square form in which stored pictures are compared."""

import functools

import cv2
import numpy as np

SIDE = 64
_BLACK = 6


def thumbnail(jpeg: bytes) -> np.ndarray:
    """Returns `[SIDE, SIDE, 3]` in RGB."""
    pixels = np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB))
    while min(pixels.shape[:2]) >= 2 * SIDE:  # OpenCV's averaging is quick only by whole factors.
        height, width = (side // 2 for side in pixels.shape[:2])
        pixels = cv2.resize(pixels[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_LINEAR)


def is_lit(pixels: np.ndarray) -> np.ndarray:
    """Returns 1 for each pixel, and 0 in and beside the black corners that turning a picture leaves."""
    black = cv2.inRange(pixels, (0,) * 3, (_BLACK,) * 3)
    return (cv2.dilate(black, np.ones((3, 3), np.uint8)) == 0).view(np.uint8)


def blurred(planes: np.ndarray, sigma: float) -> np.ndarray:
    """Blurs any number of `[SIDE, SIDE]` planes. At this size two matrix products beat a filter."""
    return _gaussian(sigma) @ planes @ _gaussian(sigma).T


@functools.cache
def _gaussian(sigma: float) -> np.ndarray:
    kernel = np.exp(-0.5 * (np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) / sigma) ** 2).round(6)
    return (kernel / kernel.sum(axis=1, keepdims=True)).astype(np.float32)
