"""The backbones that are worth their cost, for `compare` to try and for the report to suggest."""

from typing import NamedTuple

from imagepipeline.model.backbones import backbone_named
from imagepipeline.spec import Job
from imagepipeline.spec.model import DEFAULT_BACKBONE
from imagepipeline_data.images.recipe import Recipe

Choices = tuple[tuple[str, str], ...]
"""Dotted keys and their values, as `--set` takes them."""


class Rung(NamedTuple):
    backbone: str
    size: int

    def choices(self, job: Job) -> Choices:
        """Returns what moves the job here. Settings that belong to another network are cleared."""
        model = job.model
        of_its_network = {
            "json": model.json_file,
            "factory": model.factory,
            "weights": model.weights,
            "mean": model.mean,
            "scale": model.scale,
            "warm_start": model.warm_start,
        }
        cleared = [key for key, value in of_its_network.items() if value is not None and not self.holds(job)]
        own = ("model.backbone", self.backbone), ("image.size", str(self.size))
        return *own, *((f"model.{key}", "null") for key in cleared)

    def holds(self, job: Job) -> bool:
        """Whether the job has this backbone, at any size."""
        name = job.model.backbone_name
        return name is not None and backbone_named(name) == backbone_named(self.backbone)


DEFAULT = Rung(DEFAULT_BACKBONE, Recipe().longer_side)
LADDER = (
    Rung("resnet18", 160),
    Rung("dinov2-small", 112),
    DEFAULT,
    Rung("dinov2-base", 154),
    Rung("siglip2-base", 224),
)
"""Cheapest first. benchmarks/backbones.py measures what each gains."""


def next_rung(job: Job) -> Rung | None:
    """Returns the first rung above the job: the default if it is not on the ladder, and None at the top."""
    own = [at for at, rung in enumerate(LADDER) if rung.holds(job)]
    if not own:
        return DEFAULT
    above = LADDER[own[0] :]
    return next((rung for rung in above if not rung.holds(job) or rung.size > job.image.longer_side), None)
