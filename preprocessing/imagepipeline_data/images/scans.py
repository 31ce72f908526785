"""Finds a JPEG whose data ends before its picture does. libjpeg only warns of that, and Pillow passes it."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from PIL import Image

from imagepipeline_data.images.unreadable import UnreadablePicture

PROGRESSIVE_FRAME, SCAN, END = b"\xff\xc2", b"\xff\xda", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_ZEROS = bytes(64)
_NOISE = bytes(at * 167 % 251 for at in range(1, 2000))  # It holds no marker.
_CUT_SHORT = "the picture is cut short or damaged: its JPEG data ends early"


class Segment(NamedTuple):
    kind: bytes
    header: bytes
    start: int
    end: int
    """A scan reaches to the end of its data."""


def segments(jpeg: bytes) -> Iterator[Segment]:
    """Yields each after the start marker. The last is `END`, unless the file is cut short."""
    marker = _MARKER.search(jpeg, 2)
    while marker:
        start = marker.start()
        if marker[0] == END:
            yield Segment(END, b"", start, start + 2)
            return
        kind, header_end = marker[0], start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])
        marker = _MARKER.search(jpeg, header_end)
        yield Segment(kind, jpeg[start + 4 : header_end], start, marker.start() if marker else len(jpeg))


def closed(jpeg: bytes) -> bytes:
    """Returns the file with its end marker. One that had none, or ends in zeros, must prove to be whole."""
    if jpeg.endswith(END) and not jpeg.endswith(_ZEROS + END):
        return jpeg
    if (end := _end_of(jpeg)) is None:
        jpeg = jpeg.rstrip(b"\0").removesuffix(b"\xff") + END
        check_whole(jpeg)
    elif jpeg.endswith(_ZEROS, 0, end):
        # A plain area can be coded as zeros, but then every one of them is needed.
        check_whole(jpeg)
        if not _wants_more(jpeg, end - 8):
            raise UnreadablePicture(_CUT_SHORT)
    return jpeg


def may_end_early(jpeg: bytes, picture: Image.Image, side: int, *, is_whole: bool) -> bool:
    """A quick look, which a few whole files fail too.

    `picture` is the file's draft for `side`. Unless it `is_whole`, it was made without the finest scans.
    """
    if not picture.info.get("progressive"):  # What has no data is drawn in middle grey.
        corner = picture.crop((picture.width - 1, picture.height - 1, *picture.size))
        return all(abs(level - 128) <= 1 for level in corner.tobytes())
    scans = [each.header for each in segments(jpeg) if each.kind == SCAN and len(each.header) > 3]
    finished = sum(scan[0] * (scan[-2] - scan[-3] + 1) for scan in scans if scan[-1] & 15 == 0)
    if finished < 64 * len(picture.getbands()):
        return True
    if not is_whole:
        return False
    padded = Image.open(io.BytesIO(jpeg[: _end_of(jpeg)] + _NOISE + END))
    padded.draft(None, (side, side))
    return padded.tobytes() != picture.tobytes()


def check_whole(jpeg: bytes) -> None:
    """Costs two decodings at full size."""
    if (end := _end_of(jpeg)) is None or _wants_more(jpeg, end):
        raise UnreadablePicture(_CUT_SHORT)


def _end_of(jpeg: bytes) -> int | None:
    return next((each.start for each in segments(jpeg) if each.kind == END), None)


def _wants_more(jpeg: bytes, end: int) -> bool:
    """A whole scan passes over whatever follows it, and a short one reads that as more of the picture."""
    plain, padded = (Image.open(io.BytesIO(jpeg[:end] + more + END)).tobytes() for more in (b"", _NOISE))
    return plain != padded
