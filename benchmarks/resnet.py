"""ResNet-18 at 160 px, as several benchmarks use it."""

import functools
import shutil
import sys
from pathlib import Path
from typing import Any

from benchmarks.photos import CACHE, DATA
from benchmarks.timing import imagepipeline, timed

SETTINGS = ("--set=model.backbone=resnet18", "--set=image.size=160")
_STORE = CACHE / "resnet18"


@functools.cache
def _exported() -> str:
    return imagepipeline("run", DATA / "flowers", "--store", _STORE, *SETTINGS, "--until=export").result[
        "run"
    ]


def new_store(folder: Path) -> Path:
    """Empty but for the pretrained weights, whose download is no part of any figure."""
    _exported()
    shutil.copytree(_STORE / "weights", folder / "weights")
    return folder


def keras_peer(name: str, *arguments: object) -> Any:
    return timed(sys.executable, "-m", "benchmarks.keras_peers", name, _exported(), *arguments).result


def bare_seconds(pictures: int) -> float:
    """What the bare backbone pass takes, from timing a quarter of it."""
    return pictures * keras_peer("bare_pass", pictures // 4)["seconds_each"]
