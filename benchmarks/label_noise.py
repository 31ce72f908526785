"""How many of the report's top suspects are labels that were swapped on purpose."""

import argparse
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import imagepipeline
from benchmarks.photos import DATA
from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.runs import Run
from imagepipeline.report.suspects import from_features
from imagepipeline.tasks.single_label.out_of_fold import SingleLabelOutOfFold
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.storage.outputs import Output

MODELS = {"ResNet-18 at 160 px": ["model.backbone=resnet18", "image.size=160"], "The default": []}
SWAPPED = 0.1
TRIALS = 20


def shares_found(run: Run) -> list[float]:
    """For each trial, the share of swapped labels among as many top suspects as were swapped."""
    dataset = Dataset.open(run.output("preprocess"))
    pictures = dataset.manifest().filter(pc.field("split") != "test")
    cache = feature_cache(run.store, Output.open(run.output("export")).summary["backbone_key"])
    pictures = pictures.filter(pc.is_valid(cache.find(pictures["sha1"])["sha1"]))
    found, classes, shares = cache.find(pictures["sha1"]), dataset.classes, []
    for seed in range(TRIALS):
        random, labels = np.random.default_rng(seed), pictures["class_index"].to_numpy().copy()
        swapped = random.choice(len(labels), round(SWAPPED * len(labels)), replace=False)
        labels[swapped] = (labels[swapped] + random.integers(1, len(classes), len(swapped))) % len(classes)
        noisy = pictures.drop_columns("label").append_column("label", pa.array(classes).take(labels))
        top = from_features(SingleLabelOutOfFold, noisy, classes, cache, found).suspects()["key"][
            : len(swapped)
        ]
        shares.append(
            len(set(top.to_pylist()) & set(pictures["key"].take(swapped).to_pylist())) / len(swapped)
        )
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "photos",
        nargs="?",
        default=DATA / "flowers",
        help="a folder of class folders, whose labels are taken as true",
    )
    parser.add_argument("--store", help="a store that may already hold the features")
    arguments = parser.parse_args()
    print("| Backbone | Swapped among the top suspects | Lowest | Highest |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, settings in MODELS.items():
            result = imagepipeline.run(
                arguments.photos, settings, store=arguments.store or scratch, until="train"
            )
            shares = shares_found(Run.open(result["run"]))
            print(f"| {name} | {np.mean(shares):.1%} | {min(shares):.1%} | {max(shares):.1%} |", flush=True)


if __name__ == "__main__":
    main()
