"""One folder of pictures, split in several ways."""

import csv
import random
from pathlib import Path

from benchmarks.photos import CACHE


def resplit(folder: Path, seed: int) -> Path:
    """A manifest that deals each class 70/15/15. Its name is its own, and so is its model's ledger."""
    file, choose = CACHE / f"{folder.name}-split-{seed}.csv", random.Random(seed)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["path", "label", "split"])
        for label in sorted(each for each in folder.iterdir() if each.is_dir()):
            pictures = sorted(label.iterdir())
            choose.shuffle(pictures)
            held = round(0.15 * len(pictures))
            splits = ["test"] * held + ["validation"] * held + ["train"] * (len(pictures) - 2 * held)
            writer.writerows((path, label.name, split) for path, split in zip(pictures, splits, strict=True))
    return file
