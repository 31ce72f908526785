"""ResNet-18 at 160 px, as several benchmarks use it."""

from pathlib import Path

from benchmarks import weights

SETTINGS = ("--set=model.backbone=resnet18", "--set=image.size=160")


def new_store(folder: Path) -> Path:
    return weights.new_store(folder, *SETTINGS)
