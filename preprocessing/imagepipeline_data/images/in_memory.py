"""Turns what a caller has in memory into files, so that one decoder sees them all."""

import io
import os
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageOps

from imagepipeline_data.errors import UserError
from imagepipeline_data.images.unreadable import UnreadablePicture
from imagepipeline_data.storage import Location

Picture: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
"""A file's path or bytes, a PIL image, or an array of `[height, width]`, with RGB or RGBA as a third axis."""

_CHANNELS = (1, 3, 4)
_MODES_OF_NO_FILE = ("HSV", "YCbCr")
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def as_files(
    pictures: Picture | Iterable[Picture], has_range: bool = False
) -> Iterator[bytes | UnreadablePicture]:
    """One picture counts as a list of one. Arrays may be deep if the recipe that follows `has_range`."""
    for picture in [pictures] if _is_one(pictures) else pictures:  # type: ignore[union-attr]
        try:
            yield _as_file(picture, has_range)
        except UnreadablePicture as error:
            yield error
        except FileNotFoundError:
            yield UnreadablePicture(f"{picture!s} does not exist")
        except (OSError, UserError) as error:
            yield UnreadablePicture(str(error))


def _is_one(pictures: object) -> bool:
    if isinstance(pictures, np.ndarray):
        return pictures.ndim == 2 or (pictures.ndim == 3 and pictures.shape[2] in _CHANNELS)
    return isinstance(pictures, str | os.PathLike | bytes | Image.Image)


def _as_file(picture: object, has_range: bool) -> bytes:
    match picture:
        case str() | os.PathLike():
            return Location.parse(os.fspath(picture)).read_bytes()
        case bytes() | bytearray() | memoryview():
            return bytes(picture)
        case Image.Image():
            return _without_loss(ImageOps.exif_transpose(picture))
        case _ if hasattr(picture, "__array__"):
            return _file_of(np.asarray(picture), has_range)
    raise UnreadablePicture(
        f"a picture is a path, bytes, a PIL image or an array, not {type(picture).__name__}"
    )


def _file_of(array: np.ndarray, has_range: bool) -> bytes:
    if not (_is_one(array) and array.size):
        raise UnreadablePicture(f"an array must be [height, width, 1, 3 or 4 channels], not {[*array.shape]}")
    array = array[..., 0] if array.shape[2:] == (1,) else array
    is_numbers = array.dtype.kind in "uif"
    fits_a_byte = is_numbers and (np.round(array).clip(0, 255) == array).all()
    if has_range and is_numbers and (array.dtype in (np.uint16, np.int16) or not fits_a_byte):
        import tifffile

        tifffile.imwrite(file := io.BytesIO(), array, photometric="rgb" if array.ndim == 3 else None)
        return file.getvalue()
    if not fits_a_byte:
        raise UnreadablePicture("an array must hold whole numbers from 0 to 255: scale and round it")
    return _without_loss(Image.fromarray(array.astype(np.uint8)))


def _without_loss(image: Image.Image) -> bytes:
    file, image = io.BytesIO(), image.convert("RGB") if image.mode in _MODES_OF_NO_FILE else image
    image.save(file, "PNG" if image.mode in _PNG_MODES else "TIFF", compress_level=0)
    return file.getvalue()
