"""TIFF layouts that Pillow lacks, such as floating-point colour and CMYK with transparency."""

import io

import numpy as np
import tifffile
from PIL import Image

from imagepipeline_data.images.colour import eight_bits
from imagepipeline_data.images.unreadable import UnreadablePicture, check_size

_MODES = {
    tifffile.PHOTOMETRIC.MINISBLACK: "L",
    tifffile.PHOTOMETRIC.RGB: "RGB",
    tifffile.PHOTOMETRIC.SEPARATED: "CMYK",
}
_MOST_SAMPLES = 5


def read_tiff(data: bytes) -> Image.Image:
    """The first page, on white."""
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        page = tiff.pages.first
        check_size(page.imagewidth, page.imagelength)
        mode = _MODES.get(tifffile.PHOTOMETRIC(page.photometric))
        if mode is None or page.imagedepth > 1 or page.samplesperpixel > _MOST_SAMPLES:
            raise UnreadablePicture("the TIFF file holds a volume or spectral bands, not a picture")
        samples = page.asarray(maxworkers=1)
        samples = eight_bits(np.atleast_3d(np.moveaxis(samples, 0, -1) if page.axes[0] == "S" else samples))
        colours = samples[..., : len(mode)]
        if page.extrasamples and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED:
            alpha = samples[..., len(mode), None] / np.float32(255)
            multiplied = page.extrasamples[0] == tifffile.EXTRASAMPLE.ASSOCALPHA
            paper = 0 if mode == "CMYK" else 255
            colours = (colours * (1 if multiplied else alpha) + paper * (1 - alpha)).round().clip(0, 255)
        picture = Image.frombytes(
            mode, (page.imagewidth, page.imagelength), colours.astype(np.uint8).tobytes()
        )
        picture.info["icc_profile"] = page.iccprofile
        picture.getexif()[tifffile.TIFF.TAGS["Orientation"]] = page.tags.valueof("Orientation", 1)
        return picture
