"""What the classes' names are worth: to a first round of `pick`, and to a head on few labels or on all.

Each seed holds out a third of each class for testing, and the rest is the pool. `pick`'s choice and the
default head run on SigLIP's cached features here, without the stages around them.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.photos import CACHE, DATA
from benchmarks.pools import Pool
from benchmarks.timing import header, row
from imagepipeline.model.backbones import TEXT_BACKBONE
from imagepipeline.model.texts import TextVectors, text_vectors
from imagepipeline.picking.choice import Matches, likely_examples, varied_examples
from imagepipeline.spec import parse_job
from imagepipeline_data.storage import Store

SETTINGS = [f"model.backbone={TEXT_BACKBONE}"]
PICKED, LABELS = 5, (1, 2, None)
"""Of each class. None is the whole pool."""
ABSENT = ("giraffe", "bicycle", "pizza", "lighthouse", "orchid", "cactus", "dragonfly", "beetle")


def texts_of(store: Path, names: Sequence[str]) -> TextVectors:
    job = parse_job({"name": "names", "source": {"folder": "."}}, SETTINGS)
    return text_vectors(Store.at(store), job.model, job.captions(names))


def split(labels: np.ndarray, seed: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns each class's pictures in the pool, and the test pictures."""
    order = np.random.default_rng(seed).permutation(len(labels))
    by_class = [order[labels[order] == label] for label in np.unique(labels)]
    tests = [each[: len(each) // 3] for each in by_class]
    return [each[len(each) // 3 :] for each in by_class], np.concatenate(tests)


def first_round(photos: Pool, texts: TextVectors, seed: int) -> tuple[float, int, int]:
    """Returns the share of right suggestions, the classes that have one, and the absent names reported."""
    labels, classes = photos.examples(np.arange(len(photos))).labels, len(photos.classes)
    pool = np.concatenate(split(labels, seed)[0])
    logits = texts.logits(photos.features[pool])
    matches = Matches.of([logits[:, :classes]])
    likely = likely_examples(matches, PICKED * classes)
    chosen = likely[varied_examples(photos.features[pool[likely]], matches.classes[likely], PICKED * classes)]
    is_right = matches.classes[chosen] == labels[pool[chosen]]
    with_absent = (logits[:, [*range(classes), at]] for at in range(classes, logits.shape[1]))
    reported = sum(classes not in Matches.of([each]).classes for each in with_absent)
    return is_right.mean(), len({*labels[pool[chosen[is_right]]]}), reported


def accuracies(
    photos: Pool, real: TextVectors, empty: TextVectors, seed: int
) -> Iterator[tuple[int | None, list[float]]]:
    """Yields the labels of a class, and the accuracy with no names, real ones and meaningless ones."""
    labels = photos.examples(np.arange(len(photos))).labels
    by_class, test = split(labels, seed)
    kinds = None, *(each.scale * each.vectors[: len(by_class)].T for each in (real, empty))
    for count in LABELS:
        train = np.concatenate([each[:count] for each in by_class])
        heads = (photos.solved(train, names).head for names in kinds)
        yield count, [np.mean(head.logits(photos.features[test]).argmax(1) == labels[test]) for head in heads]


def spread(values: Sequence[float], sign: str = "") -> str:
    return f"{100 * np.mean(values):{sign}.1f} ± {100 * np.std(values, ddof=1):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path, default=[DATA / "flowers", DATA / "species"])
    parser.add_argument("--store", type=Path, default=CACHE / "head-store", help="keeps the features")
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    seeds, store = range(arguments.seeds), arguments.store
    pools = {folder.name: Pool.of(folder, store, SETTINGS) for folder in arguments.sets}
    texts = {name: texts_of(store, [*photos.classes, *ABSENT]) for name, photos in pools.items()}

    header("Set", "Right suggestions, %", "At worst", "Classes found", "Absent names reported")
    for name, photos in pools.items():
        right, found, reported = zip(*(first_round(photos, texts[name], seed) for seed in seeds), strict=True)
        ranges = (
            f"{min(found)} to {max(found)} of {len(photos.classes)}",
            f"{min(reported)} to {max(reported)} of {len(ABSENT)}",
        )
        row(name, spread(right), f"{100 * min(right):.1f}", *ranges)

    print()
    header("Set", "Labels a class", "Plain head, %", "Names add", "c1, c2, ... add")
    for name, photos in pools.items():
        empty, scores = (
            texts_of(store, [f"c{at + 1}" for at in range(len(photos.classes))]),
            defaultdict(list),
        )
        with threadpool_limits(1):
            for count, each in (
                each for seed in seeds for each in accuracies(photos, texts[name], empty, seed)
            ):
                scores[count].append(each)
        for count in LABELS:
            plain, *others = np.transpose(scores[count])
            row(name, count or "all", spread(plain), *(spread(each - plain, "+") for each in others))


if __name__ == "__main__":
    main()
