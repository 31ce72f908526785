"""Pictures that are kept as numbers instead of files."""

import io

import numpy as np
from PIL import Image

from imagepipeline_data.images.depth import band_of
from imagepipeline_data.images.unreadable import UnreadablePicture

CHANNELS = (1, 3, 4)
_TOLERANCE = 0.25  # Resampling overshoots black and white, by a fraction of the distance between them.


def encode_array(values: np.ndarray, bounds: tuple[float, float]) -> bytes | UnreadablePicture:
    """A lossless file of `[height, width, channels]` values that run from black to white over `bounds`."""
    black, white = bounds
    if values.dtype != np.uint8 or (black, white) != (0, 255):
        low, high, slack = float(values.min()), float(values.max()), _TOLERANCE * (white - black)
        if (low < black - slack or high > white + slack) and np.isfinite([low, high]).all() and low < high:
            low, high, _ = band_of(values)  # Hot pixels are no sign of a wrong range.
        too_faint = white > 2 and low >= -1 and high <= 1 and bool((values % 1).any())
        if too_faint or not black - slack <= low <= high <= white + slack:
            return UnreadablePicture(
                f"its values run from {low:g} to {high:g}, where {black:g} to {white:g} was expected: "
                "set the source's `range`"
            )
        scaled = (values.astype(np.float32) - black) * (255 / (white - black))
        values = scaled.round().clip(0, 255).astype(np.uint8)
    height, width, channels = values.shape
    if channels == 4:
        file = io.BytesIO()
        Image.fromarray(values).save(file, "TIFF")
        return file.getvalue()
    # Netpbm is the pixels behind a line of text, so the identity never depends on a library's version.
    return b"P%d %d %d 255\n" % (5 if channels == 1 else 6, width, height) + values.tobytes()
