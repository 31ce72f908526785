"""Opens a picture in the format that its bytes show, whatever its name says."""

import io
import re

from PIL import Image, UnidentifiedImageError

from imagepipeline_data.images.scale import Scale
from imagepipeline_data.images.unreadable import RAW, UnreadablePicture, check_size
from imagepipeline_data.limits import MAX_PIXELS, too_many_bytes

# Pillow knows more, among them EPS, for which it would run Ghostscript on a stranger's file.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000", "ICO", "PSD")
JPEG_FORMATS = ("JPEG", "MPO")
_JPEG_ALLOWANCE = 4
"""A JPEG is decoded at a reduced size, so it may have this many times a lowered limit on pixels."""
_HEIF = re.compile(rb"....ftyp(he[iv][cxms]|mif1|msf1)", re.DOTALL)
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEEP_COLOUR_PNG = re.compile(rb"\x89PNG.{20}\x10[\x02\x06]", re.DOTALL)
_MARKUP = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*<")
_LOOKALIKES = {
    rb"%PDF": "the file is a PDF document, not a picture",
    rb"version https://git-lfs": "the file is a Git LFS pointer: run `git lfs pull`",
    rb"\xff\xd8\xff": "the picture is cut short or damaged: its JPEG header is incomplete",
    rb"\x89PNG": "the picture is cut short or damaged: its PNG header is incomplete",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "the file is JPEG XL, which is not read: convert it to JPEG or PNG",
    rb".{128}DICM": "the file is DICOM, which is not read: convert it to TIFF or PNG",
    rb"IIR[OS]|IIU\0|FUJIFILMCCD|....ftypcrx ": RAW,
}


def open_picture(data: bytes, side: int, scale: Scale, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """The first frame, not yet loaded where the format allows. A drawing's shorter side becomes `side`."""
    if not data:
        raise UnreadablePicture("the file is empty")
    if reason := too_many_bytes(len(data)):
        raise UnreadablePicture(reason)
    if _MARKUP.match(data):
        from imagepipeline_data.images.svg import render_svg

        return render_svg(data, side)
    try:
        picture = _open_raster(data, scale, max_pixels)
    except Image.DecompressionBombError:
        raise UnreadablePicture(f"the picture has more pixels than the limit of {MAX_PIXELS:,}") from None
    check_size(*picture.size, max_pixels * (_JPEG_ALLOWANCE if picture.format in JPEG_FORMATS else 1))
    return _deep_colour_png(data, scale) if scale.bounds and _DEEP_COLOUR_PNG.match(data) else picture


def _deep_colour_png(data: bytes, scale: Scale) -> Image.Image:
    """Pillow would keep only the high byte of each sample."""
    import imagecodecs
    import numpy as np

    colours, alpha = np.dsplit(imagecodecs.png_decode(data), [3])
    picture = Image.fromarray(np.dstack([scale(colours), (alpha >> 8).astype(np.uint8)]))
    picture.format = "PNG"
    return picture


def _open_raster(data: bytes, scale: Scale, max_pixels: int) -> Image.Image:
    if is_tiff := data.startswith(TIFF_STARTS):
        from imagepipeline_data.images.tiff import is_beyond_pillow, read_tiff

        if is_beyond_pillow(data):
            return read_tiff(data, scale, max_pixels)
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        pass
    if _HEIF.match(data):
        from pillow_heif import HeifImageFile

        return HeifImageFile(io.BytesIO(data))
    if is_tiff:
        return read_tiff(data, scale, max_pixels)
    reasons = (reason for start, reason in _LOOKALIKES.items() if re.match(start, data, re.DOTALL))
    raise UnreadablePicture(next(reasons, "the file is not a picture in any known format"))
