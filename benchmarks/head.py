"""The default head's test accuracy, beside tuned logistic regression on its features."""

import argparse
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import imagepipeline
from benchmarks.photos import CACHE, DATA
from benchmarks.timing import header, row
from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.runs import Run
from imagepipeline_data.dataset import Dataset

RESNET = ["model.backbone=resnet18", "image.size=160"]


def turned_digits() -> Path:
    """Thirty classes, of 180 pictures down to 12: each of scikit-learn's digits at three angles."""
    folder, digits = CACHE / "turned-digits", load_digits()
    for label in range(30):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        for number, ink in enumerate(digits.images[digits.target == label % 10][: round(180 * 0.91**label)]):
            picture = Image.fromarray((255 - ink * 15).astype("uint8")).resize((64, 64))
            picture.rotate(45 * (label // 10), fillcolor=255).save(folder / f"{label}/{number}.png")
    return folder


def two_flowers() -> Path:
    folder = CACHE / "two-flowers"
    if not folder.exists():
        for name in ("roses", "tulips"):
            shutil.copytree(DATA / "flowers" / name, folder / name)
    return folder


def regression(run: Run) -> tuple[float, int]:
    """Five-fold cross-validation on train picks its strength. Also gives the size of the test split."""
    dataset = Dataset.open(run.output("preprocess"))
    cache = feature_cache(run.store, Classifier.open(run.output("train")).backbone_key)

    def split(name: str) -> tuple[np.ndarray, np.ndarray]:
        rows = dataset.split(name, ["sha1", "class_index"])
        vectors = [np.frombuffer(value, np.float32) for value in cache.read(cache.find(rows["sha1"]))]
        return np.stack(vectors), rows["class_index"].to_numpy()

    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": np.logspace(-3, 2, 6)})
    features, labels = split("test")
    return search.fit(*split("train")).score(features, labels), len(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", default=CACHE / "head-store", help="keeps the features for the next time")
    store = parser.parse_args().store
    jobs = {
        "Flowers, `resnet18` at 160 px": (DATA / "flowers", RESNET),
        "Flowers, `dinov2-small` at 154 px": (DATA / "flowers", []),
        "Roses or tulips, `resnet18` at 160 px": (two_flowers(), RESNET),
        "30 imbalanced classes of digits, `resnet18` at 64 px": (turned_digits(), [*RESNET, "image.size=64"]),
    }
    header("Job", "Ours", "scikit-learn", "Test pictures")
    for name, (source, overrides) in jobs.items():
        result = imagepipeline.run(source, overrides, store=store, until="evaluate")
        theirs, pictures = regression(Run.open(result["run"]))
        row(name, f"{result['metrics']['accuracy']:.3f}", f"{theirs:.3f}", pictures)


if __name__ == "__main__":
    main()
