"""The TIFF files that Pillow would refuse or get wrong: deep or signed samples, bands, and cameras' RAW."""

import io
from contextlib import suppress

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from imagepipeline_data.images.scale import Scale
from imagepipeline_data.images.unreadable import RAW, UnreadablePicture, check_size

_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_MODES = {**dict.fromkeys(_GREYS, "L"), PHOTOMETRIC.RGB: "RGB", PHOTOMETRIC.SEPARATED: "CMYK"}
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_MOST_SAMPLES = 5
_CANON = slice(8, 10), b"CR"


def is_beyond_pillow(data: bytes) -> bool:
    """Whether this TIFF file is one for `read_tiff`."""
    with suppress(Exception), tifffile.TiffFile(io.BytesIO(data)) as tiff:  # Pillow judges a damaged one.
        page = tiff.pages.first
        is_deep = np.max(page.bitspersample) > 8 or page.sampleformat != tifffile.SAMPLEFORMAT.UINT
        has_bands = page.photometric in _GREYS and _bands(page) > 1
        return _is_raw(data, page) or has_bands or (is_deep and page.photometric in _MODES)
    return False


def read_tiff(data: bytes, scale: Scale, max_pixels: int) -> Image.Image:
    """The first page, on white."""
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        page = tiff.pages.first
        if _is_raw(data, page):
            raise UnreadablePicture(RAW)
        check_size(page.imagewidth, page.imagelength, max_pixels)
        mode = _mode_of(page)
        samples = page.asarray(maxworkers=1)
        samples = np.atleast_3d(np.moveaxis(samples, 0, -1) if page.axes[0] == "S" else samples)
        colours = scale(samples[..., : len(mode)], page.bitspersample)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            colours = 255 - colours
        if _bands(page) < page.samplesperpixel:
            opaque = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
            alpha = samples[..., -1:].astype(np.float32) / opaque
            multiplied = page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA
            paper = 0 if mode == "CMYK" else 255
            colours = (colours * (1 if multiplied else alpha) + paper * (1 - alpha)).round().clip(0, 255)
        picture = Image.frombytes(
            mode, (page.imagewidth, page.imagelength), colours.astype(np.uint8).tobytes()
        )
        picture.format, picture.info["icc_profile"] = "TIFF", page.iccprofile
        picture.getexif()[tifffile.TIFF.TAGS["Orientation"]] = page.tags.valueof("Orientation", 1)
        return picture


def _is_raw(data: bytes, page: tifffile.TiffPage) -> bool:
    """Such a file starts with a small preview, which is all that a reader of TIFF would find."""
    is_preview = page.is_reduced and bool(page.subifds)
    return page.is_dng or is_preview or page.photometric == PHOTOMETRIC.CFA or data[_CANON[0]] == _CANON[1]


def _bands(page: tifffile.TiffPage) -> int:
    return page.samplesperpixel - (bool(page.extrasamples) and page.extrasamples[-1] in _ALPHAS)


def _mode_of(page: tifffile.TiffPage) -> str:
    """Geographers' tools tag any bands as grey. Three of them are taken for red, green and blue."""
    mode = _MODES.get(PHOTOMETRIC(page.photometric))
    if mode == "L":
        mode = {1: "L", 3: "RGB"}.get(_bands(page))
    if mode is None or page.imagedepth > 1 or page.samplesperpixel > _MOST_SAMPLES:
        raise UnreadablePicture("the TIFF file holds a volume or spectral bands: save one band or three")
    return mode
