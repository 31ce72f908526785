"""Many distinct pictures, cut from the real photographs that scikit-image and scikit-learn install."""

import functools
import importlib.util
import random
from pathlib import Path

from PIL import Image

_FILES = {
    "astronaut": "skimage/data/astronaut.png",
    "cat": "skimage/data/chelsea.png",
    "coffee": "skimage/data/coffee.png",
    "dahlia": "sklearn/datasets/images/flower.jpg",
    "motorcycle": "skimage/data/motorcycle_left.png",
    "temple": "sklearn/datasets/images/china.jpg",
    "tissue": "skimage/data/ihc.png",
}
SUBJECTS = tuple(_FILES)


@functools.cache
def _original(subject):
    package, _, path = _FILES[subject].partition("/")  # Not imported: its loaders download what they lack.
    return Image.open(Path(importlib.util.find_spec(package).origin).parent / path).convert("RGB")


def crop(subject, number, size=(240, 180)):
    """A part of the photograph, at any angle. The same arguments give the same picture."""
    original, choose = _original(subject), random.Random(f"{subject} {number}")
    side = round(min(original.size) * choose.uniform(0.5, 0.9))
    left, top = (choose.randint(0, length - side) for length in original.size)
    square = original.crop((left, top, left + side, top + side))
    turned = square.rotate(choose.uniform(0, 360), Image.Resampling.BILINEAR)
    return turned.resize(size, box=(0.22 * side, 0.29 * side, 0.78 * side, 0.71 * side))


def scene(number, size=(240, 180)):
    return crop(SUBJECTS[number % len(SUBJECTS)], number, size)


def write_photos(folder, subjects, numbers, size=(240, 180)):
    """A class folder for each subject."""
    for subject in subjects:
        (folder / subject).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            crop(subject, number, size).save(folder / subject / f"{subject}-{number:04d}.jpg", quality=90)
    return folder
