"""The test accuracy that picked labels reach, beside as many and twice as many random ones.

Each seed holds out 100 photos of each class for testing, and starts from 5 labels a class.
The rest is the pool. Random labels all train, as picked ones do. The default head and `pick`'s
choice run on cached features here, without the stages around them.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from benchmarks.photos import CACHE, DATA
from benchmarks.pools import Pool
from benchmarks.timing import header, row
from imagepipeline.picking.choice import SHORTLIST, most_doubtful_first, most_informative
from imagepipeline.tasks.single_label.out_of_fold import doubt

TEST, START, ROUND, ROUNDS, SEEDS = 100, 5, 50, 3, 30


def logits_after(train: np.ndarray, pool: Pool) -> np.ndarray:
    """Solves the head on these pictures, and returns its calibrated logits for all."""
    model = pool.retrain(train, np.zeros(len(pool), bool))
    return model.calibrator(model.head.logits(pool.features))


def curves(photos: Pool, seed: int) -> Iterator[tuple[str, int, float]]:
    """Yields the method, the number of labels and the accuracy."""
    labels, features = photos.examples(np.arange(len(photos))).labels, photos.features
    order = np.random.default_rng(seed).permutation(len(photos))
    by_class = [order[labels[order] == label] for label in np.unique(labels)]
    test, start = (
        np.concatenate([members[first:last] for members in by_class])
        for first, last in ((0, TEST), (TEST, TEST + START))
    )
    pool = order[~np.isin(order, np.r_[test, start])]

    def accuracy(logits: np.ndarray) -> float:
        return float(np.mean(logits[test].argmax(axis=1) == labels[test]))

    train, first = start, len(start)
    yield "picked", first, accuracy(logits := logits_after(train, photos))
    for count in range(first + ROUND, first + ROUND * ROUNDS + 1, ROUND):
        left = pool[~np.isin(pool, train)]
        scores = softmax(logits[left], axis=1)
        doubtful = most_doubtful_first(doubts := doubt(scores))[: SHORTLIST * ROUND]
        train = np.r_[
            train, left[doubtful][most_informative(features[left[doubtful]], doubts[doubtful], ROUND)]
        ]
        yield "picked", count, accuracy(logits := logits_after(train, photos))
        for many in (count, 2 * count):
            yield "random", many, accuracy(logits_after(np.r_[start, pool[: many - first]], photos))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="?", default=DATA / "flowers", help="a folder of class folders")
    parser.add_argument("--store", default=CACHE / "head-store", help="keeps the features for the next time")
    arguments, scores = parser.parse_args(), defaultdict(list)
    photos = Pool.of(arguments.photos, arguments.store)
    with threadpool_limits(1):
        for seed in range(SEEDS):
            for method, count, value in curves(photos, seed):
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
