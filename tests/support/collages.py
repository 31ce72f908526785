"""Tiny pictures that show any number of colours, and jobs that learn which."""

import csv
import functools
import itertools
import os

import numpy as np
from PIL import Image

from tests.support import tiny

LABELS = ("blue", "green", "red")
SETS = [each for count in range(4) for each in itertools.combinations(LABELS, count)]


def collage(colours, number):
    """Each colour has a quarter of its own, and the others are grey."""
    blotches = np.random.default_rng(number).normal(110, 45, (6, 6)).clip(0, 255).astype("uint8")
    canvas = Image.fromarray(blotches).resize((56, 56), Image.Resampling.BICUBIC).convert("RGB")
    for at, colour in enumerate(tiny.COLOURS):
        if colour in colours:
            canvas.paste(tiny.picture(colour, number, (28, 28)), (28 * (at % 2), 28 * (at // 2)))
    return canvas


@functools.lru_cache(maxsize=2000)
def _photo(colours, number):
    return tiny.as_jpeg(collage(colours, number))


def write_collages(folder, numbers=range(320), more=()):
    """Returns each file's labels. The numbers go through `SETS`, and every picture also shows `more`."""
    folder.mkdir(exist_ok=True)
    labels = {folder / f"{number}.jpg": (*SETS[number % len(SETS)], *more) for number in numbers}
    for file, colours in labels.items():
        file.write_bytes(_photo(colours, int(file.stem)))
    return labels


def write_manifest(file, labels):
    """Paths are relative. They order the batches, which a temporary folder's name must not change."""
    rows = [(os.path.relpath(path, file.parent), ";".join(names) or ";") for path, names in labels.items()]
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([("path", "labels"), *rows])
    return file


def write_job(folder, *, frozen=True, **sections):
    """As `tiny.write_job`, with the labels in labels.csv."""
    write_manifest(folder / "labels.csv", write_collages(folder / "collages"))
    train = {"epochs": 12, "batch_size": 16, "learning_rate": 0.1}
    own = {"task": "multi_label", "source": {"manifest": "labels.csv"}, "train": train}
    job = tiny.write_job(folder, colours=(), frozen=frozen, **own | sections)
    tiny.write_model_json(folder / "model.json", len(LABELS), frozen=frozen)
    return job
