"""Several labels: average precision beside scikit-learn's, and the cost beside that of one label."""

import argparse
import csv
import itertools
import random
import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier

import imagepipeline
from benchmarks.head import RESNET, SPLITS, features_of
from benchmarks.photos import CACHE, DATA
from benchmarks.timing import header, in_turns, row
from imagepipeline.artifacts.runs import Run
from imagepipeline.tasks.multi_label.learning import cells_of
from imagepipeline_data.dataset import Dataset

BACKBONES = {"`resnet18` at 160 px": RESNET, "`dinov2-small` at 154 px": []}
STORE = CACHE / "head-store"


def manifest(name: str, rows: Iterable[Sequence[object]]) -> Path:
    with (file := CACHE / f"{name}.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return file


def flower_pairs() -> list[tuple[Path, str]]:
    """Puts each photo beside one other, so that no split shares a photo with another."""
    photos, pairs = sorted((DATA / "flowers").glob("*/*.jpg")), []
    random.Random(0).shuffle(photos)
    (CACHE / "pairs").mkdir(parents=True, exist_ok=True)
    for number, two in enumerate(zip(photos[::2], photos[1::2], strict=True)):
        halves = [np.asarray(ImageOps.fit(Image.open(each).convert("RGB"), (160, 160))) for each in two]
        Image.fromarray(np.hstack(halves)).save(file := CACHE / f"pairs/{number}.jpg", quality=92)
        pairs.append((file, ";".join(each.parent.name for each in two)))
    return pairs


def one_against_the_rest(run: Run) -> float:
    """It learns from train and validation, as ours does. Five-fold cross-validation picks each strength."""
    dataset, splits = Dataset.open(run.output("preprocess")), ("train", "validation", "test")
    *seen, test = (cells_of(dataset.split(name, ["label"])["label"], dataset.classes) for name in splits)
    features = np.vstack([features_of(run, name)[0] for name in splits[:2]])
    search = GridSearchCV(
        LogisticRegression(max_iter=1000), {"C": np.logspace(-3, 2, 6)}, scoring="average_precision"
    )
    model = OneVsRestClassifier(search).fit(features, np.vstack(seen))
    return average_precision_score(test, model.predict_proba(features_of(run, "test")[0]))


def accuracy() -> None:
    pairs = flower_pairs()
    held = round(0.15 * len(pairs))
    splits = ["test"] * held + ["validation"] * held + ["train"] * (len(pairs) - 2 * held)
    header("Backbone", "Mean average precision", "scikit-learn", "Mean F1")
    for name, settings in BACKBONES.items():
        results = []
        for seed in range(SPLITS):
            dealt = zip(pairs, random.Random(seed).sample(splits, len(splits)), strict=True)
            source = manifest(
                f"pairs-{seed}", [("path", "labels", "split"), *((*pair, split) for pair, split in dealt)]
            )
            job = [*settings, "task=multi_label", "image.resize=stretch"]
            result = imagepipeline.run(source, job, store=STORE, until="evaluate")
            scores = result["metrics"]
            results.append(
                (scores["average_precision"], one_against_the_rest(Run.open(result["run"])), scores["f1"])
            )
        row(name, *(f"{each:.3f}" for each in np.mean(results, axis=0)))


def cost() -> None:
    """The 30 labels are the sets of one to four of the five species, so a photo has 15."""
    photos = sorted((DATA / "flowers").glob("*/*.jpg"))
    species = sorted({each.parent.name for each in photos})
    groups = [group for size in range(1, 5) for group in itertools.combinations(species, size)]
    labels = {name: ";".join("-".join(group) for group in groups if name in group) for name in species}
    sources = {
        task: manifest(task, [("path", "label"), *((each, label_of(each.parent.name)) for each in photos)])
        for task, label_of in (("single_label", str), ("multi_label", labels.get))
    }
    header("1,500 flowers to a promoted model", "One label", "30 labels", "Ratio")
    for name, settings in BACKBONES.items():
        imagepipeline.run(
            sources["single_label"], settings, store=STORE, until="export"
        )  # Fetches the weights.
        with tempfile.TemporaryDirectory() as scratch:
            commands = []
            for task, source in sources.items():
                shutil.copytree(STORE / "weights", Path(scratch, task, "weights"))
                options = [f"--set={each}" for each in (*settings, f"task={task}")]
                commands.append(
                    [
                        sys.executable,
                        "-m",
                        "imagepipeline",
                        "run",
                        source,
                        *options,
                        f"--store={scratch}/{task}",
                        "--json",
                    ]
                )
            one, several = in_turns(*commands)
        if not one.result["version"] == several.result["version"] == 1:
            raise SystemExit(f"Expected promotions: {one}, {several}")
        row(name, f"{one.seconds:.1f} s", f"{several.seconds:.1f} s", f"{several.seconds / one.seconds:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    CACHE.mkdir(parents=True, exist_ok=True)
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
