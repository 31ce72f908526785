"""Brings a picture to a recipe's shape."""

import platform
import sys
from typing import Literal, NamedTuple, Protocol

from PIL import Image, ImageOps

HAS_FAST_RESIZER = (sys.platform, platform.machine()) != ("linux", "aarch64")
"""cykooz.resizer has Pillow's filters in SIMD, where Pillow's own take as long as decoding a small photo.

It has no wheel for Linux on Arm. There Pillow resizes, to within a level or two of the same pixels.
"""
Method = Literal["stretch", "crop", "average"]
Bounds = tuple[float, float]
"""The values of black and of white."""


class Band(NamedTuple):
    """The values that a deep picture uses."""

    low: float
    high: float
    white: int | None
    """The highest value of its type, if that is unsigned and of 16 bits at most."""


class Frame(Protocol):
    """What decoding needs of a `Recipe`."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    @property
    def resize(self) -> str: ...

    @property
    def range(self) -> Bounds | Literal["own"] | None: ...


class PlainFrame(NamedTuple):
    """A `Frame` for the decoding process, which does not import pydantic."""

    shape: tuple[int, int, int]
    resize: str
    range: Bounds | Literal["own"] | None


class Bitmap:
    """A picture in RGB or L, ready to be resized."""

    def __init__(self, picture: Image.Image) -> None:
        self._picture, self._mode = picture, picture.mode
        self._resized = _FastResizer(picture) if HAS_FAST_RESIZER else self._resized_by_pillow

    def miniature(self, side: int) -> Image.Image:
        """The whole picture, averaged into a square."""
        return self._resized(side, side, "average")

    def framed(self, recipe: Frame) -> Image.Image:
        height, width, channels = recipe.shape
        if recipe.resize == "fit":  # For a person to look at: whole, and never enlarged.
            scale = min(width / self._picture.width, height / self._picture.height, 1)
            across, down = (max(1, round(side * scale)) for side in self._picture.size)
            return self._resized(across, down, "stretch")
        if recipe.resize == "pad":
            scale = min(width / self._picture.width, height / self._picture.height)
            across, down = (max(1, round(side * scale)) for side in self._picture.size)
            result = Image.new(self._mode, (width, height), "white")
            result.paste(
                self._resized(across, down, "stretch"), ((width - across) // 2, (height - down) // 2)
            )
        else:
            result = self._resized(width, height, "crop" if recipe.resize == "crop" else "stretch")
        mode = "L" if channels == 1 else "RGB"
        return result if result.mode == mode else result.convert(mode)

    def _resized_by_pillow(self, width: int, height: int, method: Method) -> Image.Image:
        if method == "crop":
            return ImageOps.fit(self._picture, (width, height), Image.Resampling.BICUBIC)
        kernel = Image.Resampling.BILINEAR if method == "average" else Image.Resampling.BICUBIC
        return self._picture.resize((width, height), kernel)


class _FastResizer:
    """Holds a copy of the pixels, since the library's `resize_pil` would read Pillow's C structures."""

    def __init__(self, picture: Image.Image) -> None:
        from cykooz_resizer import ImageData, PixelType

        self._mode, self._type = picture.mode, PixelType.U8 if picture.mode == "L" else PixelType.U8x3
        self._data = ImageData(picture.width, picture.height, self._type, picture.tobytes())

    def __call__(self, width: int, height: int, method: Method) -> Image.Image:
        from cykooz_resizer import FilterType, ImageData, ResizeAlg, ResizeOptions, Resizer

        kernel = ResizeAlg.convolution(FilterType.bilinear if method == "average" else FilterType.catmull_rom)
        target = ImageData(width, height, self._type)
        Resizer().resize(self._data, target, ResizeOptions(kernel, fit_into_destination=method == "crop"))
        return Image.frombytes(self._mode, (width, height), target.get_buffer())
