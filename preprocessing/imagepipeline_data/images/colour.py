"""From the many ways that files store colour to eight-bit sRGB on white."""

from __future__ import annotations

import functools
import io
from typing import TYPE_CHECKING

from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_PLAIN_MODES = ("RGB", "L", "CMYK")
_TWELVE_BITS = 4095


def opaque(picture: Image.Image) -> Image.Image:
    """Loads the picture, and gives it in RGB, L or CMYK with what was transparent turned white."""
    picture.load()
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bits(picture)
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


def _eight_bits(picture: Image.Image) -> Image.Image:
    """Scales deep grey samples, which Pillow's `convert` would clip."""
    import numpy as np

    samples = np.asarray(picture)
    values = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)
    highest = float(values.max())
    # Sensors write twelve bits into sixteen, and on the full scale such a picture is black.
    scales = (1, 255, 65535) if picture.mode == "F" else (_TWELVE_BITS, 65535)
    values *= 255 / next((scale for scale in scales if highest <= scale), highest)
    grey = values.round(out=values).clip(0, 255, out=values).astype(np.uint8)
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
