"""Many distinct pictures, cut from the real photographs that scikit-image and scikit-learn install."""

import functools
import importlib.util
import itertools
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


def collage(number, size=(240, 180), subjects=SUBJECTS):
    """Scraps of several photographs. Unlike two crops of one, two collages are no relatives."""
    choose, picture = random.Random(number), Image.new("RGB", size)
    width, height = size[0] // 3 + 1, size[1] // 3 + 1
    for left, top in itertools.product(range(0, size[0], width), range(0, size[1], height)):
        original = _original(choose.choice(subjects))
        x, y = (choose.randint(0, length - 100) for length in original.size)
        scrap = original.resize((width, height), box=(x, y, x + 100, y + 100))
        picture.paste(scrap.transpose(choose.choice(list(Image.Transpose)[:2])), (left, top))
    return picture


def write_photos(folder, subjects, numbers, size=(240, 180)):
    """A class folder for each subject."""
    for subject in subjects:
        (folder / subject).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            crop(subject, number, size).save(folder / subject / f"{subject}-{number:04d}.jpg", quality=90)
    return folder
