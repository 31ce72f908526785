"""Opens a picture in the format that its bytes show, whatever its name says."""

import io
import re

from PIL import Image, UnidentifiedImageError

from imagepipeline_data.images.unreadable import UnreadablePicture, check_size
from imagepipeline_data.limits import MAX_PIXELS, too_many_bytes

# Pillow knows more, among them EPS, for which it would run Ghostscript on a stranger's file.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000", "ICO", "PSD")
_HEIF = re.compile(rb"....ftyp(he[iv][cxms]|mif1|msf1)", re.DOTALL)
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MARKUP = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*<")
_LOOKALIKES = {
    b"%PDF": "the file is a PDF document, not a picture",
    b"version https://git-lfs": "the file is a Git LFS pointer: run `git lfs pull`",
    b"\xff\xd8\xff": "the picture is cut short or damaged: its JPEG header is incomplete",
    b"\x89PNG": "the picture is cut short or damaged: its PNG header is incomplete",
}


def open_picture(data: bytes, side: int) -> Image.Image:
    """The first frame, not yet loaded where the format allows. A drawing's shorter side becomes `side`."""
    if not data:
        raise UnreadablePicture("the file is empty")
    if reason := too_many_bytes(len(data)):
        raise UnreadablePicture(reason)
    if _MARKUP.match(data):
        from imagepipeline_data.images.svg import render_svg

        return render_svg(data, side)
    try:
        picture = _open_raster(data)
    except Image.DecompressionBombError:
        raise UnreadablePicture(f"the picture has more pixels than the limit of {MAX_PIXELS:,}") from None
    check_size(*picture.size)
    return picture


def _open_raster(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        pass
    if _HEIF.match(data):
        from pillow_heif import HeifImageFile

        return HeifImageFile(io.BytesIO(data))
    if data.startswith(_TIFF):
        from imagepipeline_data.images.tiff import read_tiff

        return read_tiff(data)
    reasons = (reason for start, reason in _LOOKALIKES.items() if data.startswith(start))
    raise UnreadablePicture(next(reasons, "the file is not a picture in any known format"))
