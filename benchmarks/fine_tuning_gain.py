"""What `fine_tune: true` adds to the test accuracy of a frozen backbone, on the flowers."""

import argparse

import numpy as np

import imagepipeline
from benchmarks.head import RESNET
from benchmarks.photos import CACHE, DATA
from benchmarks.splits import resplit
from benchmarks.timing import header, row

BACKBONES = {"resnet18": RESNET, "dinov2-small": []}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", choices=BACKBONES, nargs="+", default=list(BACKBONES))
    parser.add_argument("--splits", type=int, nargs="+", default=[0, 1, 2], help="their seeds")
    given = parser.parse_args()
    header("Backbone", "Split", "Frozen", "Fine-tuned", "Epoch kept")
    for name in given.backbone:
        scores = []
        for seed in given.splits:
            frozen, tuned = (
                imagepipeline.run(
                    resplit(DATA / "flowers", seed),
                    [*BACKBONES[name], f"train.fine_tune={is_on}"],
                    store=CACHE / "head-store",
                    until="evaluate",
                )
                for is_on in ("false", "true")
            )
            scores.append([each["metrics"]["accuracy"] for each in (frozen, tuned)])
            row(
                name,
                seed,
                *(f"{each:.3f}" for each in scores[-1]),
                tuned["training"]["phases"][-1]["kept_epoch"],
            )
        row(name, "mean", *(f"{each:.3f}" for each in np.mean(scores, axis=0)), "")


if __name__ == "__main__":
    main()
