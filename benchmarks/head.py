"""The solved head's test accuracy, beside tuned logistic regression and a head that is trained in steps."""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import imagepipeline
from benchmarks.photos import CACHE, DATA
from benchmarks.splits import resplit
from benchmarks.timing import header, row
from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.classifier import Classifier, read_head
from imagepipeline.artifacts.runs import Run
from imagepipeline.model.head import LinearHead
from imagepipeline.stages import run_stage
from imagepipeline_data.dataset import Dataset

RESNET = ["model.backbone=resnet18", "image.size=160"]
SPLITS = 5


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


def features_of(run: Run, split: str) -> tuple[np.ndarray, np.ndarray]:
    cache = feature_cache(run.store, Classifier.open(run.output("train")).backbone_key)
    rows = Dataset.open(run.output("preprocess")).split(split, ["sha1", "class_index"])
    vectors = [np.frombuffer(value, np.float32) for value in cache.read(cache.find(rows["sha1"]))]
    return np.stack(vectors), rows["class_index"].to_numpy()


def ours(source: Path, settings: list[str], store: Path) -> tuple[Run, float, float]:
    """Gives the test accuracy, and the seconds of the train stage."""
    run = Run.open(
        imagepipeline.run(source, [*settings, "train.fresh_start=true"], store=store, until="export")["run"]
    )
    start = time.monotonic()
    run_stage(run, "train")
    seconds = time.monotonic() - start
    features, labels = features_of(run, "test")
    logits = LinearHead(*read_head(Classifier.open(run.output("train")).files)).logits(features)
    return run, float(np.mean(np.argmax(logits, axis=1) == labels)), seconds


def regression(run: Run) -> float:
    """It learns from train and validation, as ours does. Five-fold cross-validation picks its strength."""
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": np.logspace(-3, 2, 6)})
    both = map(np.concatenate, zip(features_of(run, "train"), features_of(run, "validation"), strict=True))
    return search.fit(*both).score(*features_of(run, "test"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", default=CACHE / "head-store", help="keeps the features for the next time")
    parser.add_argument("--splits", type=int, default=SPLITS)
    parser.add_argument("--only", default="", help="the start of a job's name")
    given = parser.parse_args()
    store = given.store
    jobs = {
        "Flowers, `resnet18` at 160 px": (DATA / "flowers", RESNET),
        "Flowers, `dinov2-small` at 154 px": (DATA / "flowers", []),
        "Roses or tulips, `resnet18` at 160 px": (two_flowers(), RESNET),
        "30 imbalanced classes of digits, `resnet18` at 64 px": (turned_digits(), [*RESNET, "image.size=64"]),
    }
    header("Job", "Solved", "scikit-learn", "In steps", "Solved, time of the stage")
    for name, (folder, settings) in jobs.items():
        if not name.startswith(given.only):
            continue
        imagepipeline.run(resplit(folder, 0), settings, store=store, until="evaluate")  # Embeds them all.
        results = []
        for seed in range(given.splits):
            run, solved, seconds = ours(resplit(folder, seed), settings, store)
            _, stepped, before = ours(resplit(folder, seed), [*settings, "train.epochs=30"], store)
            results.append((solved, regression(run), stepped, seconds, before))
        *accuracies, seconds, before = np.mean(results, axis=0)
        row(name, *(f"{each:.3f}" for each in accuracies), f"{seconds / before:.2f} of that in steps")


if __name__ == "__main__":
    main()
