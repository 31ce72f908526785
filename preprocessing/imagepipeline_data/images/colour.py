"""From the many ways that files store colour to eight-bit sRGB on white."""

from __future__ import annotations

import functools
import io
from typing import TYPE_CHECKING

from PIL import Image

if TYPE_CHECKING:
    import numpy as np
    from PIL.ImageCms import ImageCmsTransform

_PLAIN_MODES = ("RGB", "L", "CMYK")
_BITS_PER_SAMPLE_TAG = 258
_OVERSHOOT = 1.5  # Sharpening pushes samples a little past white.
_HIGHLIGHTS = 0.01  # This share of a picture may be any amount brighter: the sun, a lamp, a hot pixel.


def opaque(picture: Image.Image) -> Image.Image:
    """Loads the picture, and gives it in RGB, L or CMYK with what was transparent turned white."""
    picture.load()
    if picture.mode.startswith(("I", "F")):
        picture = _from_deep_grey(picture)
    if picture.has_transparency_data:
        mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
        layer = picture.convert(f"{mode}A")
        picture = Image.new(mode, layer.size, "white")
        picture.paste(layer, mask=layer)
    if picture.mode in _PLAIN_MODES:
        return picture
    return picture.convert("L" if picture.mode == "1" else "RGB")


def in_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    """Applies the file's colour profile. One that is broken or meant for other pixels is passed over."""
    if isinstance(profile, bytes) and (transform := _transform(profile, picture.mode)):
        return transform.apply(picture)
    return picture.convert("RGB") if picture.mode == "CMYK" else picture


def eight_bits(samples: np.ndarray, bits: int = 16) -> np.ndarray:
    """Scales deep samples. Floats state no range, so theirs is the first usual one that holds them."""
    import numpy as np

    if samples.dtype == np.uint8:
        return samples
    values = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)
    highest = float(values.max())
    if samples.dtype.kind == "f" and highest > _OVERSHOOT:
        highest = bright_level(values)
    scales = (1, 255, 65535) if samples.dtype.kind == "f" else (2**bits - 1,)
    values *= 255 / next((scale for scale in scales if highest <= scale * _OVERSHOOT), highest)
    return values.round(out=values).clip(0, 255, out=values).astype(np.uint8)


def bright_level(values: np.ndarray) -> float:
    """The value that only highlights exceed. Zeros are left out, or a sparse drawing would be one."""
    import numpy as np

    lit = values[values > 0]
    return float(np.quantile(lit, 1 - _HIGHLIGHTS, method="lower")) if lit.size else 0.0


def _from_deep_grey(picture: Image.Image) -> Image.Image:
    """Scales deep grey samples to eight bits, which Pillow's `convert` would clip."""
    import numpy as np

    samples = np.asarray(picture)
    has_twelve_bits = getattr(picture, "tag_v2", {}).get(_BITS_PER_SAMPLE_TAG) == (12,)
    grey = eight_bits(samples, 12 if has_twelve_bits else 16)
    if "transparency" in picture.info:
        grey[samples == picture.info["transparency"]] = 255
    return Image.fromarray(grey)


@functools.lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """Building one takes longer than decoding a small photo, and a collection has few distinct profiles."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith(("sRGB IEC61966", "sRGB built-in")):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
