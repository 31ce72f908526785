"""From the many ways that files store colour to eight-bit sRGB on white."""

from __future__ import annotations

import functools
import io
from typing import TYPE_CHECKING

from PIL import Image

from imagepipeline_data.images.scale import Scale

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_PLAIN_MODES = ("RGB", "L", "CMYK")


def opaque(picture: Image.Image, scale: Scale) -> Image.Image:
    """Loads the picture, and gives it in RGB, L or CMYK with what was transparent turned white."""
    picture.load()
    if picture.mode.startswith(("I", "F")):
        picture = _from_deep_grey(picture, scale)
    if picture.has_transparency_data:
        mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
        layer = picture if picture.mode == f"{mode}A" else picture.convert(f"{mode}A")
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


def _from_deep_grey(picture: Image.Image, scale: Scale) -> Image.Image:
    """Scales deep grey samples to eight bits, which Pillow's `convert` would clip."""
    import numpy as np

    samples = np.asarray(picture)
    grey = scale(samples)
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
