"""The ways in which a photo comes to have relatives. Each makes one copy, with random details."""

import random
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def flipped(photo: Image.Image, choose: random.Random) -> Image.Image:
    """Mirrors it, or turns it by quarters."""
    return photo.transpose(choose.choice(list(Image.Transpose)))


def turned(photo: Image.Image, choose: random.Random) -> Image.Image:
    """Turns it by up to 30 degrees and shears it, which leaves black corners."""
    shear = choose.uniform(-0.15, 0.15)
    matrix = (1, shear, -shear * photo.height / 2, 0, 1, 0)
    sheared = photo.transform(photo.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    return sheared.rotate(choose.uniform(-30, 30), Image.Resampling.BILINEAR)


def cropped(photo: Image.Image, choose: random.Random, least: float = 0.7) -> Image.Image:
    """Keeps at least that share of each side, anywhere."""
    share = choose.uniform(least, (1 + least) / 2 + 0.05)
    width, height = (round(side * share) for side in photo.size)
    left, top = choose.randint(0, photo.width - width), choose.randint(0, photo.height - height)
    return photo.crop((left, top, left + width, top + height))


def exposed(photo: Image.Image, choose: random.Random) -> Image.Image:
    """Changes its brightness, its contrast or its gamma by 20% to 40%."""
    factor = 1 + choose.choice([-1, 1]) * choose.uniform(0.2, 0.4)
    if enhancer := choose.choice([ImageEnhance.Brightness, ImageEnhance.Contrast, None]):
        return enhancer(photo).enhance(factor)
    return photo.point(lambda level: round(255 * (level / 255) ** factor))


def next_frame(photo: Image.Image, choose: random.Random) -> Image.Image:
    """Stands for a burst: the camera shakes, a part of the scene moves, and the sensor's noise is new."""
    frame = photo.copy()
    left, top = (round(side * choose.uniform(0.1, 0.5)) for side in photo.size)
    part = photo.crop((left, top, left + photo.width // 3, top + photo.height // 3))
    frame.paste(part, (left + photo.width // 20, top + photo.height // 30))
    frame = cropped(frame.rotate(choose.uniform(-3, 3), Image.Resampling.BILINEAR), choose, 0.85)
    noise = np.random.default_rng(choose.getrandbits(32)).normal(0, 4, np.shape(frame))
    return Image.fromarray((frame + noise).clip(0, 255).astype(np.uint8))


def all_at_once(photo: Image.Image, choose: random.Random) -> Image.Image:
    """Mirrors, turns, crops and exposes it."""
    photo = ImageOps.mirror(photo).rotate(choose.uniform(-15, 15), Image.Resampling.BILINEAR)
    return exposed(cropped(photo, choose, 0.8), choose)


EDITS: list[Callable[[Image.Image, random.Random], Image.Image]] = [
    *(flipped, turned, cropped, exposed, next_frame, all_at_once)
]
