"""Brings a picture to a recipe's shape."""

from typing import Protocol

from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from PIL import Image

# Pillow's antialiased bicubic filter in SIMD. Pillow's own takes as long as decoding a small photo.
_BICUBIC = ResizeAlg.convolution(FilterType.catmull_rom)
_LAYOUTS = {"L": ("L", PixelType.U8), "RGB": ("RGBX", PixelType.U8x4)}


class Frame(Protocol):
    """What decoding needs of a `Recipe`."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    @property
    def resize(self) -> str: ...


def framed(picture: Image.Image, recipe: Frame) -> Image.Image:
    """Takes a picture in RGB or L."""
    height, width, channels = recipe.shape
    if recipe.resize == "pad":
        scale = min(width / picture.width, height / picture.height)
        across, down = (max(1, round(side * scale)) for side in picture.size)
        result = Image.new(picture.mode, (width, height), "white")
        result.paste(
            _resized(picture, across, down, crop=False), ((width - across) // 2, (height - down) // 2)
        )
    else:
        result = _resized(picture, width, height, crop=recipe.resize == "crop")
    mode = "L" if channels == 1 else "RGB"
    return result if result.mode == mode else result.convert(mode)


def _resized(picture: Image.Image, width: int, height: int, *, crop: bool) -> Image.Image:
    # Through bytes, since `resize_pil` reads Pillow's private C structures, which change between releases.
    layout, kind = _LAYOUTS[picture.mode]
    source = ImageData(picture.width, picture.height, kind, picture.tobytes("raw", layout))
    target = ImageData(width, height, kind)
    Resizer().resize(source, target, ResizeOptions(_BICUBIC, use_alpha=False, fit_into_destination=crop))
    return Image.frombytes(picture.mode, (width, height), target.get_buffer(), "raw", layout)
