"""Reads a picture from whatever holds it, and turns it into a JPEG that any browser shows."""

import posixpath
import threading
from functools import lru_cache

from imagepipeline_data.errors import UserError
from imagepipeline_data.images.framing import Bounds, PlainFrame
from imagepipeline_data.images.isolation import Decoders
from imagepipeline_data.images.unreadable import UnreadablePicture
from imagepipeline_data.sources.hashes import sha1_of
from imagepipeline_data.sources.listing import Record, table_of
from imagepipeline_data.sources.readers import read_pictures

SIDES = {"small": 240, "grid": 640, "zoom": 1600}
"""The most pixels on a picture's longer side."""
_decoding = threading.BoundedSemaphore(2)  # Each thread that decodes has a process for it.


class UnreachableFile(UserError):
    pass


def file_of(record: Record, sha1: str) -> bytes:
    """Returns the bytes, if they are still the picture that was listed.

    A copy that `pick` made for viewing can have other bytes, and is named after its picture's `sha1`.
    """
    [data] = read_pictures(table_of([record]))
    if isinstance(data, UnreadablePicture):
        raise UnreachableFile(f'"{record.key}" cannot be read: {data if record.uri else "its file is gone"}.')
    if sha1 not in (sha1_of(data), posixpath.basename(record.uri or "").partition(".")[0]):
        raise UnreachableFile(f"{record.uri} is no longer the picture that was listed.")
    return data


def viewable(data: bytes, size: str, bounds: Bounds | None) -> bytes:
    """The browser never gets the file itself, which may be an SVG with a script."""
    with _decoding:
        [result] = _decoders(SIDES[size], bounds).prepare_all([data])
    if isinstance(result, UnreadablePicture):
        raise UserError(f"The picture cannot be shown: {result}.")
    return result.jpeg


@lru_cache(maxsize=len(SIDES))
def _decoders(side: int, bounds: Bounds | None) -> Decoders:
    return Decoders(PlainFrame((side, side, 3), "fit", bounds))
