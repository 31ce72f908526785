"""From deep, signed or floating-point samples to eight bits, or to the reason why they cannot be shown."""

import math

import numpy as np

from imagepipeline_data.images.framing import Band, Bounds
from imagepipeline_data.images.unreadable import UnreadablePicture

_OVERSHOOT = 1.5  # Sharpening pushes samples a little past white,
_UNDERSHOOT = 0.1  # and below black by this share of the brightest.
_OUT_OF_GAMUT = 0.35  # Vivid colours in floating point go further below.
_OUTLIERS = 0.01  # This share of a picture may have any value: the sun, a lamp, a dead pixel.
_STRAYS = 0.001  # A band leaves out this share at each end, for the hot pixels that lie in clusters.
_MOST_CODES = 16  # With no more values than this, the lowest and the highest are part of the picture.
_FEWEST_LEVELS = 4
_SAMPLED = 1 << 20
_ADVICE = "set image.range to the values of black and white"


def eight_bits(samples: np.ndarray, bounds: Bounds | None = None, bits: int | None = None) -> np.ndarray:
    """Scales from `bounds`, or else from what the type suggests. `bits` is for a type that is not full."""
    low, high = _extent(samples)
    if bounds:
        black, white = bounds
        if low < high and (high <= black or low >= white):
            raise UnreadablePicture(f"its values lie outside image.range, {black:g} to {white:g}")
    else:
        is_float_colour = samples.dtype.kind == "f" and samples.shape[2:] == (3,)
        if low < -(_OUT_OF_GAMUT if is_float_colour else _UNDERSHOOT) * max(high, 0):
            raise UnreadablePicture(f"it has negative values: {_ADVICE}")
        black, white = 0, _white_of(samples, bits)
        if high > white * _OVERSHOOT or 0 < (high - low) * 255 / white < _FEWEST_LEVELS:
            raise UnreadablePicture(f"it would turn flat on a scale of 0 to {white:,}: {_ADVICE}")
    values = (samples.astype(np.float32) - black) * (255 / (white - black))
    return np.nan_to_num(values, copy=False).round(out=values).clip(0, 255, out=values).astype(np.uint8)


def band_of(samples: np.ndarray, bits: int | None = None) -> Band:
    """Returns the values that the picture's subject uses, be it only a few bright specks.

    Its very lowest and highest values are left out, however many pixels have them: they stand for no data,
    saturation or burnt-in text. A median of three, down and then across, removes hot pixels and lines.
    """
    step = max(1, math.isqrt(samples.size // _SAMPLED))
    values = samples[::step, ::step].astype(np.float64)
    if len(distinct := np.unique(values[np.isfinite(values)])) < 2:
        raise UnreadablePicture("it has one value throughout")
    for _ in range(2 if min(values.shape[:2]) >= 3 else 0):
        before, here, after = values[:-2], values[1:-1], values[2:]
        values = here.clip(np.minimum(before, after), np.maximum(before, after)).swapaxes(0, 1)
    least, most = distinct[[1, -2] if len(distinct) > _MOST_CODES else [0, -1]]
    values = values[(least <= values) & (values <= most)]
    low, high = np.quantile(values, [_STRAYS, 1 - _STRAYS]) if values.size else (0, 0)
    low, high = (low, high) if low < high else (least, most)
    states_white = samples.dtype.kind == "u" and samples.itemsize <= 2
    return Band(float(low), float(high), _white_of(samples, bits) if states_white else None)


def bright_level(values: np.ndarray) -> float:
    """The value that only highlights exceed. Zeros are left out, or a sparse drawing would be one."""
    lit = values[(values > 0) & np.isfinite(values)]
    return float(np.quantile(lit, 1 - _OUTLIERS, method="lower")) if lit.size else 0.0


def _extent(samples: np.ndarray) -> tuple[float, float]:
    """The lowest and highest values without outliers, unless those are all that the picture has."""
    values = samples.ravel()[:: samples.size // _SAMPLED | 1]
    if not (values := values[np.isfinite(values)].astype(np.float64)).size:
        raise UnreadablePicture("none of its values is a finite number")
    low, high = np.quantile(values, [_OUTLIERS, 1 - _OUTLIERS], method="nearest")
    return (low, high) if low < high else (values.min(), values.max())


def _white_of(samples: np.ndarray, bits: int | None) -> int:
    """Floats and 32-bit integers state no range, so theirs is the first usual one that holds them."""
    if samples.dtype.kind != "f" and samples.itemsize <= 2:
        return 2 ** (bits or 8 * samples.itemsize) - 1
    usual = (1, 255, 65535) if samples.dtype.kind == "f" else (255, 65535, int(np.iinfo(samples.dtype).max))
    brightest = bright_level(samples)
    return next((white for white in usual if brightest <= white * _OVERSHOOT), usual[-1])
