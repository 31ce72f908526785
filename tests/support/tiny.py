"""Small real inputs that a whole run gets through in seconds."""

import functools
import io
import json
import subprocess
import sys
import zlib

import numpy as np
from PIL import Image

COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200), "yellow": (200, 200, 60)}
SIZE = 32
ONE_WORKER = {"workers": 1, "find_relatives": False}
"""A `preprocess` section for jobs that many tests run. More workers, or a search, would only cost time."""


def picture(colour, number, size=(56, 48)):
    """Blotches around a colour: easy to classify, and no two are near-duplicates."""
    random = np.random.default_rng([zlib.crc32(colour.encode()), number])
    blotches = np.add(COLOURS[colour], random.normal(0, 45, (6, 7, 1))).clip(0, 255).astype("uint8")
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC)


def as_jpeg(image, quality=92):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


@functools.lru_cache(maxsize=2000)
def _photo(colour, number):
    return as_jpeg(picture(colour, number))


def write_photos(folder, colours=("red", "green", "blue"), numbers=range(80)):
    """Class folders. The default is enough for the gate's 30 test pictures."""
    for colour in colours:
        (folder / colour).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            (folder / colour / f"{number:03d}.jpg").write_bytes(_photo(colour, number))
    return folder


def seeded(seed):
    return {"module": "keras.initializers", "class_name": "GlorotUniform", "config": {"seed": seed}}


def write_model_json(file, outputs=3, *, frozen=True, size=SIZE, activation="linear"):
    """One convolution under a dense head, written without importing TensorFlow."""
    layers = [
        ("InputLayer", {"name": "pixels", "batch_shape": [None, size, size, 3]}),
        ("Rescaling", {"name": "rescale", "scale": 1 / 64, "offset": -2.0}),
        (
            "Conv2D",
            {"name": "conv", "filters": 16, "kernel_size": [3, 3], "strides": [2, 2], "activation": "relu"},
        ),
        ("GlobalAveragePooling2D", {"name": "pool"}),
        ("Dense", {"name": "dense", "units": outputs, "activation": activation}),
    ]
    if frozen:  # Random weights may be frozen only with a seed.
        layers[2][1].update(trainable=False, kernel_initializer=seeded(906691060))
        layers[4][1].update(kernel_initializer=seeded(413654000))
    described = [{"module": "keras.layers", "class_name": kind, "config": config} for kind, config in layers]
    model = {"module": "keras", "class_name": "Sequential", "config": {"name": "tiny", "layers": described}}
    file.write_text(json.dumps(model))
    return file


def write_job(folder, *, colours=("red", "green", "blue"), frozen=True, **sections):
    """A job file called tiny.yaml with its photos and model. Keyword arguments replace whole sections."""
    write_photos(folder / "photos", colours)
    write_model_json(folder / "model.json", len(colours), frozen=frozen)
    job = {
        "source": {"folder": "photos"},
        "image": {"size": SIZE},
        "model": {"json": "model.json"},
        "train": {"epochs": 6, "batch_size": 16, "learning_rate": 0.05},
    }
    (folder / "tiny.yaml").write_text(json.dumps(job | sections))
    return folder / "tiny.yaml"


def command(*arguments):
    return [sys.executable, "-m", "imagepipeline", *map(str, arguments)]


def imagepipeline(*arguments, **options):
    """The command line, in a process of its own."""
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)
