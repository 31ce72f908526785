"""A picture in miniature, by which near-duplicates are told."""

from PIL import Image

SIDE = 8


def fingerprint(picture: Image.Image) -> bytes:
    """Takes the whole upright picture, before any crop, so that every recipe gives much the same."""
    return picture.resize((SIDE, SIDE), Image.Resampling.BOX).convert("RGB").tobytes()
