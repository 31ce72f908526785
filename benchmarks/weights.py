"""Pretrained weights, whose download is no part of any figure."""

import functools
import shutil
from pathlib import Path

from benchmarks.photos import CACHE, DATA
from benchmarks.timing import imagepipeline


def store_for(settings: tuple[str, ...]) -> Path:
    return CACHE / "weights" / ("".join(filter(str.isalnum, "".join(settings))) or "default")


@functools.cache
def exported(*settings: str) -> str:
    """Returns a run on the flowers that has got as far as export."""
    store = store_for(settings)
    return imagepipeline("run", DATA / "flowers", "--store", store, *settings, "--until=export").result["run"]


def new_store(folder: Path, *settings: str) -> Path:
    """Empty but for the weights that these settings need."""
    exported(*settings)
    shutil.copytree(store_for(settings) / "weights", folder / "weights")
    return folder
