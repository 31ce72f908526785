"""The one decoder, for training and prediction alike: any picture file in, a small upright JPEG out.

The decoding process starts once for each core and again after a crash, so this module and those below
it import only Pillow and the resizer until a rarer format asks for more.
"""

from __future__ import annotations

import io
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from imagepipeline_data.images.colour import in_srgb, opaque
from imagepipeline_data.images.fingerprint import SIDE, fingerprint, is_flat
from imagepipeline_data.images.formats import JPEG_FORMATS, open_picture
from imagepipeline_data.images.framing import Bitmap, Frame
from imagepipeline_data.images.progressive import without_fine_detail
from imagepipeline_data.images.scale import Scale
from imagepipeline_data.images.scans import check_whole, closed, may_end_early
from imagepipeline_data.images.traits import Traits, border_of, capture_time, compression_of, is_blank
from imagepipeline_data.images.unreadable import ChangedPicture, UnreadableForNow, UnreadablePicture
from imagepipeline_data.limits import MAX_PIXELS

if TYPE_CHECKING:
    import numpy as np

__all__ = ["ChangedPicture", "Prepared", "UnreadablePicture", "pixels", "prepare"]

JPEG_QUALITY = 90
_FINGERPRINT_SIDE = 64  # Decoded at least this large, or a tiny recipe would change the fingerprint.
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = [_TURNS[orientation] for orientation in (5, 6, 7, 8)]
_PNG_DEPTH = 24  # The offset of the bits in a sample.


class Prepared(NamedTuple):
    jpeg: bytes
    fingerprint: bytes
    traits: Traits


def prepare(data: bytes, recipe: Frame, max_pixels: int = MAX_PIXELS) -> Prepared:
    """The stored form of a picture file. Raises UnreadablePicture."""
    side, scale = decoded_side(recipe), Scale(recipe.range)
    try:
        original = open_picture(data, side, scale, max_pixels)
        size = original.size
        bitmap = Bitmap(picture := _as_seen(original, data, side, scale))
    except UnreadablePicture:
        raise
    except MemoryError:
        raise UnreadableForNow("there is not enough memory to decode it") from None
    except ImportError as error:
        raise UnreadableForNow(f"its decoder is not installed: {error}") from None
    except Exception as error:  # Given damaged bytes, the format libraries raise nearly every type.
        raise UnreadablePicture(f"the picture is cut short or damaged: {error}") from error
    stored = io.BytesIO()
    bitmap.framed(recipe).save(stored, "JPEG", quality=JPEG_QUALITY)
    miniature = fingerprint(bitmap.miniature(SIDE))
    width, height = sorted(size, reverse=picture.width > picture.height)  # It may have been turned.
    traits = Traits(
        format=str(original.format),
        width=width,
        height=height,
        compression=compression_of(original),
        border=border_of(picture),
        is_blank=is_flat(miniature) and is_blank(picture),
        taken=capture_time(original),
        band=scale.band,
    )
    return Prepared(stored.getvalue(), miniature, traits)


def size_in_header(data: bytes) -> tuple[int, int] | None:
    """Returns the upright width and height of a picture that is not deep, if Python alone can read them.

    That takes microseconds and cannot crash, so it needs no decoding process.
    """
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # `prepare` says what is wrong.
        picture = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "GIF", "BMP"))
        if picture.format in JPEG_FORMATS and _turn(picture) in _SIDEWAYS:
            return picture.height, picture.width
        if picture.format != "PNG" or data[_PNG_DEPTH] <= 8:
            return picture.size
    return None


def decoded_side(recipe: Frame) -> int:
    """A large picture is decoded at a reduced size, but with neither side below this."""
    return max(*recipe.shape[:2], _FINGERPRINT_SIDE)


def pixels(jpeg: bytes) -> np.ndarray:
    """A stored picture as `uint8` of shape `[height, width, channels]`."""
    import numpy as np

    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(jpeg), formats=["JPEG"])))


def _as_seen(original: Image.Image, data: bytes, side: int, scale: Scale) -> Image.Image:
    """The whole first frame, upright, in RGB or L, and reduced as far as keeps both sides above `side`."""
    if original.format in JPEG_FORMATS:
        original = _decoded_jpeg(original, data, side)
    picture = opaque(original, scale)
    if (factor := min(picture.size) // (2 * side)) > 1:
        picture = picture.reduce(factor)
    picture = in_srgb(picture, original.info.get("icc_profile"))
    turn = _turn(original)  # Only after loading, by which time TIFF and HEIC have turned themselves.
    return picture if turn is None else picture.transpose(turn)


def _decoded_jpeg(picture: Image.Image, data: bytes, side: int) -> Image.Image:
    whole = needed = closed(data)
    if picture.info.get("progressive") and picture.format == "JPEG" and min(picture.size) >= 8 * side:
        needed = without_fine_detail(whole)
    if needed is not data:
        picture = open_picture(needed, side, Scale())
    picture.draft(None, (side, side))  # JPEG decodes at a half, a quarter or an eighth for less work.
    picture.load()
    if may_end_early(whole, picture, side, is_whole=needed is whole):
        check_whole(whole)
    return picture


def _turn(picture: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(picture.getexif().get(_ORIENTATION_TAG, 1))
    except Exception:  # noqa: BLE001  (however the metadata is broken, the pixels are good)
        return None
