"""The test accuracy that picked labels reach, beside as many and twice as many random ones.

Each seed holds out 100 photos of each class for testing, and starts from 5 labels a class, of which one
calibrates. The rest is the pool. Random labels all train, as picked ones do. The default head and `pick`'s
choice run on cached features here, without the stages around them.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import softmax
from threadpoolctl import threadpool_limits

import imagepipeline
from benchmarks.photos import CACHE, DATA
from benchmarks.timing import header, row
from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.artifacts.conversions import backbone_key_of
from imagepipeline.artifacts.runs import Run
from imagepipeline.model.head import LinearHead
from imagepipeline.picking.choice import SHORTLIST, most_doubtful_first, most_informative
from imagepipeline.spec.train import TrainSettings
from imagepipeline.tasks.single_label.learning import Softmax, fit_temperature
from imagepipeline.tasks.single_label.out_of_fold import doubt
from imagepipeline.training.examples import Examples, assign_folds
from imagepipeline.training.regression import FOLDS, Block, Damping, Linear, choose_penalty, fit
from imagepipeline.training.solving import SHARED_VARIANCE
from imagepipeline_data.dataset import Dataset

TEST, START, ROUND, ROUNDS, SEEDS = 100, 5, 50, 3, 30


def distinct_pictures(run: Run) -> tuple[pa.Table, np.ndarray]:
    """Returns a row of the manifest for each group of copies, and its features."""
    rows = Dataset.open(run.output("preprocess")).manifest().sort_by("sha1")
    rows = rows.filter(pc.field("unscored").is_null())
    rows = rows.take(pc.index_in(pc.unique(rows["duplicate_group"]), rows["duplicate_group"]))
    cache = feature_cache(run.store, backbone_key_of(run))
    return rows, np.stack([np.frombuffer(each, np.float32) for each in cache.read(cache.find(rows["sha1"]))])


def logits_after(train: np.ndarray, rows: pa.Table, features: np.ndarray) -> np.ndarray:
    """Solves the head on these rows, and returns its logits for all."""
    examples = Examples.of(rows.take(train), TrainSettings().balance_classes)
    width, classes = features.shape[1], examples.labels.max().item() + 1
    inputs = LinearHead.standardising([features[train]], classes, SHARED_VARIANCE).standardised(features)
    inputs = Damping.of(inputs[train])(inputs)
    block = Block(inputs[train], examples.labels, examples.weights)
    penalty = choose_penalty(Softmax(), block, assign_folds(examples.rows, FOLDS, 0), classes)
    return fit(Softmax(), [block], Linear.zeros(width, classes), penalty).logits(inputs)


def curves(rows: pa.Table, features: np.ndarray, seed: int) -> Iterator[tuple[str, int, float]]:
    """Yields the method, the number of labels and the accuracy."""
    labels, order = rows["class_index"].to_numpy(), np.random.default_rng(seed).permutation(len(rows))
    by_class = [order[labels[order] == label] for label in np.unique(labels)]
    test, validation, start = (
        np.concatenate([members[first:last] for members in by_class])
        for first, last in ((0, TEST), (TEST, TEST + 1), (TEST + 1, TEST + START))
    )
    pool = order[~np.isin(order, np.r_[test, validation, start])]

    def accuracy(logits: np.ndarray) -> float:
        return float(np.mean(logits[test].argmax(axis=1) == labels[test]))

    train, first = start, len(start) + len(validation)
    yield "picked", first, accuracy(logits := logits_after(train, rows, features))
    for count in range(first + ROUND, first + ROUND * ROUNDS + 1, ROUND):
        left = pool[~np.isin(pool, train)]
        scores = softmax(logits[left] / fit_temperature(labels[validation], logits[validation]), axis=1)
        doubtful = most_doubtful_first(doubts := doubt(scores))[: SHORTLIST * ROUND]
        train = np.r_[
            train, left[doubtful][most_informative(features[left[doubtful]], doubts[doubtful], ROUND)]
        ]
        yield "picked", count, accuracy(logits := logits_after(train, rows, features))
        for many in (count, 2 * count):
            yield "random", many, accuracy(logits_after(np.r_[start, pool[: many - first]], rows, features))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="?", default=DATA / "flowers", help="a folder of class folders")
    parser.add_argument("--store", default=CACHE / "head-store", help="keeps the features for the next time")
    arguments, scores = parser.parse_args(), defaultdict(list)
    run = Run.open(imagepipeline.run(arguments.photos, store=arguments.store, until="evaluate")["run"])
    rows, features = distinct_pictures(run)
    with threadpool_limits(1):
        for seed in range(SEEDS):
            for method, count, value in curves(rows, features, seed):
                scores[method, count].append(value)
                print(f"Seed {seed}, {count} {method}: {value:.3f}", file=sys.stderr, flush=True)

    def spread(values: list[float]) -> str:
        return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"

    header(
        "Labels", "Picked", "As many at random", "Twice as many at random", "Seeds where picked reaches that"
    )
    first, *later = sorted(count for method, count in scores if method == "picked")
    row(first, *[spread(scores["picked", first])] * 2, "", "")
    for count in later:
        ours, same, twice = scores["picked", count], scores["random", count], scores["random", 2 * count]
        row(count, *map(spread, (ours, same, twice)), f"{np.greater_equal(ours, twice).sum()} of {SEEDS}")


if __name__ == "__main__":
    main()
