"""Brings a picture to a recipe's shape."""

from typing import Protocol

from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from PIL import Image

# Pillow's antialiased bicubic filter in SIMD. Pillow's own takes as long as decoding a small photo.
_BICUBIC = ResizeAlg.convolution(FilterType.catmull_rom)
_STRETCH = ResizeOptions(_BICUBIC)
_CROP = ResizeOptions(_BICUBIC, fit_into_destination=True)
_AVERAGE = ResizeOptions(ResizeAlg.convolution(FilterType.bilinear))
_PIXEL_TYPES = {"L": PixelType.U8, "RGB": PixelType.U8x3}


class Frame(Protocol):
    """What decoding needs of a `Recipe`."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    @property
    def resize(self) -> str: ...


class Bitmap:
    """A copy of a picture in RGB or L, for the resizer. Its `resize_pil` would read Pillow's C structures."""

    def __init__(self, picture: Image.Image) -> None:
        self._mode = picture.mode
        self._data = ImageData(picture.width, picture.height, _PIXEL_TYPES[picture.mode], picture.tobytes())

    def miniature(self, side: int) -> Image.Image:
        """The whole picture, averaged into a square."""
        return self._resized(side, side, _AVERAGE)

    def framed(self, recipe: Frame) -> Image.Image:
        height, width, channels = recipe.shape
        if recipe.resize == "pad":
            scale = min(width / self._data.width, height / self._data.height)
            across, down = (max(1, round(side * scale)) for side in (self._data.width, self._data.height))
            result = Image.new(self._mode, (width, height), "white")
            result.paste(self._resized(across, down, _STRETCH), ((width - across) // 2, (height - down) // 2))
        else:
            result = self._resized(width, height, _CROP if recipe.resize == "crop" else _STRETCH)
        mode = "L" if channels == 1 else "RGB"
        return result if result.mode == mode else result.convert(mode)

    def _resized(self, width: int, height: int, options: ResizeOptions) -> Image.Image:
        target = ImageData(width, height, _PIXEL_TYPES[self._mode])
        Resizer().resize(self._data, target, options)
        return Image.frombytes(self._mode, (width, height), target.get_buffer())
