"""How a file becomes the pixels that a model sees."""

from typing import Annotated, Literal

from pydantic import Field

from imagepipeline_data.keys import key_of
from imagepipeline_data.settings import Range, Settings

DECODER_VERSION = 1
"""Raise this when the same file would come out with other pixels, so that caches start afresh."""

Side = Annotated[int, Field(ge=8, le=2048, strict=True)]


class Recipe(Settings):
    """The `image` section of a job."""

    size: Side | tuple[Side, Side] = 154
    """The side of a square, or `[height, width]`."""
    resize: Literal["crop", "pad", "stretch"] = "crop"
    """Fill the frame and keep the centre, fit inside it on white, or ignore the aspect ratio.

    Ingest chooses if the job does not, and so it does for `range`.
    """
    grayscale: bool = False
    """One channel in place of three."""
    range: Range | None = Field(None, exclude_if=lambda bounds: bounds is None)
    """Black and white in deep, signed or floating-point samples. Eight-bit pictures stay as they are."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
        return height, width, 1 if self.grayscale else 3

    @property
    def longer_side(self) -> int:
        """A picture whose shorter side has this many pixels is never enlarged."""
        return max(self.shape[:2])

    @property
    def key(self) -> str:
        return key_of(self.shape, self.resize, DECODER_VERSION, *(self.range or ()))
