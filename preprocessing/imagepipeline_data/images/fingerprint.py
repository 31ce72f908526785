"""A picture in miniature, by which near-duplicates are told."""

from PIL import Image

SIDE = 16
COLOUR_SIDE = 4
LENGTH = SIDE**2 + 2 * COLOUR_SIDE**2
_FLAT = 6


def fingerprint(picture: Image.Image) -> bytes:
    """Brightness on a fine grid, then the two chroma planes on a coarse one.

    Takes the whole upright picture, before any crop, so that every recipe gives much the same.
    """
    miniature = picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    brightness, *chroma = miniature.convert("YCbCr").split()
    return brightness.tobytes() + b"".join(plane.reduce(SIDE // COLOUR_SIDE).tobytes() for plane in chroma)


def is_flat(fingerprint: bytes) -> bool:
    """Whether the picture may be blank. It may also be very dark, or a thin stroke."""
    brightness = fingerprint[: SIDE**2]
    return max(brightness) - min(brightness) <= _FLAT
