"""What decoding notes about a picture besides its pixels. It costs a few lines of them at most."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, cast

from PIL import ExifTags, Image

from imagepipeline_data.images.framing import Band

_PLAIN_LINE = 12  # Compression roughens a plain line by up to this many levels.
_SHADES = 5
_MOST_NOISE = 8.0
"""The standard deviation of a sensor's noise, in levels. Anything rougher is a texture."""
_FARTHEST_NOISE = 7  # In standard deviations.
_RIPPLE = 2  # Compression leaves this many levels in a picture of one colour.
_CELLS = 8
_LEFT_OF_NOISE = 0.2, 0.5, 0.5
"""The share of its deviation that compressed noise keeps in `_CELLS` areas a side, in Y, Cb and Cr."""


class Traits(NamedTuple):
    format: str
    width: int
    height: int
    """With `width`, of the whole upright picture."""
    compression: int
    """The sum of a JPEG's first quantization table, which falls as its quality rises. 0 for other formats."""
    border: str
    """The top, right, bottom and left edge: a digit for the shade of a plain one, and `-` for any other."""
    is_blank: bool
    taken: int | None
    """When, in seconds by the camera's own clock."""
    band: Band | None = None
    """Only for a deep picture, and only if it was asked for."""


def capture_time(original: Image.Image) -> int | None:
    with suppress(Exception):  # Most files have none, and broken metadata raises every type.
        time = original.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return int(datetime.strptime(time[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp())
    return None


def compression_of(original: Image.Image) -> int:
    return sum(getattr(original, "quantization", {}).get(0, ()))


def border_of(picture: Image.Image) -> str:
    right, bottom = picture.size
    edges = (0, 0, right, 1), (right - 1, 0, right, bottom), (0, bottom - 1, right, bottom), (0, 0, 1, bottom)
    extremes = (cast(tuple[int, int], picture.crop(edge).convert("L").getextrema()) for edge in edges)
    return "".join(
        str((low + high) * _SHADES // 512) if high - low <= _PLAIN_LINE else "-" for low, high in extremes
    )


def is_blank(picture: Image.Image) -> bool:
    """Whether the picture has nothing but one colour and noise. Ask its fingerprint first: that is free.

    Noise has no pixel far from the rest, as a thin stroke has. And it averages out over an area, which even
    the darkest scene does not.
    """
    import numpy as np

    channels = (picture if picture.mode == "L" else picture.convert("YCbCr")).split()
    for channel, left in zip(channels, _LEFT_OF_NOISE, strict=False):
        values = np.asarray(channel, np.float32)
        deviation, farthest = values.std(), np.abs(values - values.mean()).max()
        areas = np.asarray(channel.convert("F").resize((_CELLS, _CELLS), Image.Resampling.BOX))
        is_noise = deviation <= _MOST_NOISE and farthest <= _FARTHEST_NOISE * deviation + _RIPPLE
        if np.ptp(values) > _RIPPLE and not (is_noise and areas.std() <= left * deviation):
            return False
    return True
