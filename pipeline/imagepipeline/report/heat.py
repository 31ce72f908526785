"""Draws a heat map as a translucent picture, which a page stretches over the one that it explains."""

import base64
import io

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

_RAMP = {0.0: (10, 10, 45, 165), 0.3: (120, 20, 130, 120), 0.65: (245, 70, 30, 130), 1.0: (255, 240, 70, 165)}
"""Red, green, blue and opacity. It grows lighter all the way, so it reads without colours too."""
_PIXELS_A_CELL = 6
_SHADES = 64


def heat_layer(cells: ArrayLike) -> str:
    """Returns a `data:` URL for a map of values from 0 to 1."""
    coarse = Image.fromarray(np.asarray(cells, np.float32))
    size = coarse.width * _PIXELS_A_CELL, coarse.height * _PIXELS_A_CELL
    smooth = np.asarray(coarse.resize(size, Image.Resampling.BICUBIC)).clip(0, 1)
    layer = Image.fromarray((smooth * (_SHADES - 1)).round().astype(np.uint8))
    shades = [
        np.interp(np.linspace(0, 1, _SHADES), list(_RAMP), each) for each in zip(*_RAMP.values(), strict=True)
    ]
    layer.putpalette(np.transpose(shades).astype(np.uint8).tobytes(), "RGBA")
    layer.save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
