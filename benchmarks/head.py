"""The default head's test accuracy on the flowers, beside tuned logistic regression on its features."""

import argparse

import numpy as np
from benchmarks.photos import CACHE, DATA
from benchmarks.timing import header, row
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import imagepipeline
from imagepipeline.model.classifier import Classifier
from imagepipeline.model.features import feature_cache
from imagepipeline.runs import Run
from imagepipeline_data.dataset import Dataset

JOBS = {
    "`resnet18` at 160 px": ["model.backbone=resnet18", "image.size=160"],
    "`dinov2-small` at 154 px": [],
}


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
    header("Backbone", "Ours", "scikit-learn", "Test pictures")
    for name, overrides in JOBS.items():
        result = imagepipeline.run(DATA / "flowers", overrides, store=store, until="evaluate")
        theirs, pictures = regression(Run.open(result["run"]))
        row(name, f"{result['metrics']['accuracy']:.3f}", f"{theirs:.3f}", pictures)


if __name__ == "__main__":
    main()
