"""How often the gate is right, in real retrainings. The pictures outside a model's dataset give the truth."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from multiprocessing import get_context

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks.clothes import FASHION_MNIST, clothes
from benchmarks.photos import CACHE, DATA
from benchmarks.pools import Model, Pool
from benchmarks.timing import header, row
from imagepipeline.gate.screening import to_hold_back
from imagepipeline.gate.versions import Standard
from imagepipeline.spec.promote import PromoteSettings
from imagepipeline.tasks import task_of

STORE = CACHE / "head-store"
MARGIN, TEST_SHARE, WEEKS = PromoteSettings().margin, 0.15, 100
WORSE_BY = (0.02, 0.035)
CLASS_SIZE, JUNK, NEW = 40, 30, 8
GARMENTS = {"top": "02346", "sleeves": "246", "shirt": "06", "coat": "4", "footwear": "579", "closed": "79"}
"""Overlapping labels, each with its classes of Fashion-MNIST."""

Way = Callable[[Pool, np.ndarray, float, np.random.Generator], tuple[Pool, np.ndarray]]
"""Spoils a pool or a dataset, keeping about this share of it whole."""


def fewer_features(pool: Pool, dataset: np.ndarray, kept: float, random: np.random.Generator) -> tuple:
    width = pool.features.shape[1]
    columns = random.permutation(width)[: max(round(kept * width), 1)]
    return replace(pool, features=pool.features[:, columns]), dataset


def fewer_pictures(pool: Pool, dataset: np.ndarray, kept: float, random: np.random.Generator) -> tuple:
    return pool, random.permutation(dataset)[: max(int(kept * len(dataset)), 8 * len(pool.classes))]


def wrong_labels(pool: Pool, dataset: np.ndarray, kept: float, random: np.random.Generator) -> tuple:
    labels = np.where(random.random(len(pool)) < kept, pool.labels, random.permutation(pool.labels))
    return replace(pool, labels=labels), dataset


WAYS: dict[Way, float] = {fewer_features: 0.97, fewer_pictures: 0.98, wrong_labels: 0.99}
"""With what each of a series of slowly worse models keeps of the one before."""


def passes(candidate: Model, version: Model, *, test_split_alone: bool = False) -> tuple[bool, bool]:
    """Returns whether the candidate passes, and whether it would replace that version as the baseline."""
    standard = Standard(1, "current", candidate.against(version, test_split_alone=test_split_alone))
    return not standard.check(MARGIN, "the score").stops, standard.is_superseded


def single_weeks(pool: Pool, labels: int, seeds: range) -> dict[str, list[bool]]:
    """A week adds a tenth more pictures. Each way of spoiling it is steered towards a loss in `WORSE_BY`."""
    promoted, harm = defaultdict(list), dict.fromkeys(WAYS, 0.7)
    for seed in seeds:
        random = np.random.default_rng(seed)
        dataset, truth = np.split(random.permutation(len(pool)), [labels + labels // 10])
        is_test = random.random(len(pool)) < TEST_SHARE
        version = pool.retrain(dataset[:labels], is_test)
        candidates = [("ordinary", pool.retrain(dataset, is_test))]
        for way in WAYS:
            spoilt, part = way(pool, dataset, np.exp(-harm[way]), random)
            candidate = spoilt.retrain(part, is_test)
            loss = version.score_on(truth, pool.labels) - candidate.score_on(truth, pool.labels)
            harm[way] *= np.exp(np.clip(12 * (np.mean(WORSE_BY) - loss), -0.3, 0.3))
            candidates += [("worse", candidate)] if WORSE_BY[0] <= loss <= WORSE_BY[1] else []
        for (kind, candidate), alone in product(candidates, (False, True)):
            promoted[kind + " on test" * alone].append(passes(candidate, version, test_split_alone=alone)[0])
    return promoted


def points_lost(pool: Pool, labels: int, way: Way, seed: int, *, from_current: bool = False) -> float:
    """Each week spoils last week's data a little more, and no picture is added.

    `from_current` starts from the current version's instead, as one does who keeps whatever passes.
    """
    random = np.random.default_rng(seed)
    dataset, truth = np.split(random.permutation(len(pool)), [labels])
    is_test = random.random(len(pool)) < TEST_SHARE
    first = baseline = current = pool.retrain(dataset, is_test)
    source = pool, dataset
    for _ in range(WEEKS):
        spoilt, part = way(*source, WAYS[way], random)
        candidate = spoilt.retrain(part, is_test)
        is_near_baseline, supersedes = passes(candidate, baseline)
        if is_near_baseline and passes(candidate, current)[0]:
            current, baseline = candidate, candidate if supersedes else baseline
        if current is candidate or not from_current:
            source = spoilt, part
    return first.score_on(truth, pool.labels) - current.score_on(truth, pool.labels)


def held_back(pool: Pool, foreign: Pool, seed: int) -> Iterator[tuple[str, bool]]:
    """Every class has 40 pictures, and gains 8. One also gains 30 that are foreign, or of other classes."""
    random, labelling = np.random.default_rng(seed), task_of(pool.task).labelling
    by_class = [random.permutation(np.flatnonzero(pool.labels == label)) for label in pool.classes]
    old, new, rest = (
        np.concatenate([each[start:end] for each in by_class])
        for start, end in ((0, CLASS_SIZE), (CLASS_SIZE, CLASS_SIZE + NEW), (CLASS_SIZE + NEW, None))
    )
    version = pool.retrain(old, random.random(len(pool)) < TEST_SHARE, with_novelty=True)
    arrivals, label = version.predict(new), random.choice(pool.classes)
    yield "ordinary", to_hold_back(version.held_out, arrivals, pool.classes, labelling).any()
    for kind, source, among in (
        ("foreign", foreign, len(foreign)),
        ("wrong", pool, rest[pool.labels[rest] != label]),
    ):
        mislabelled = replace(source, labels=np.full(len(source), label, object), classes=pool.classes)
        junk = version.predict(random.choice(among, JUNK, replace=False), mislabelled)
        held = to_hold_back(version.held_out, pa.concat_tables([junk, arrivals]), pool.classes, labelling)
        yield kind, held[:JUNK].mean() >= 0.8


def judging(name: str, pool: Pool, labels: int, seeds: range, drifts: int) -> list[object]:
    with threadpool_limits(1):
        promoted = single_weeks(pool, labels, seeds)
        lost = [np.mean([points_lost(pool, labels, way, seed) for seed in seeds[:drifts]]) for way in WAYS]
        tuned = points_lost(pool, labels, fewer_features, seeds[0], from_current=True)
    kinds = ("ordinary", "worse", "ordinary on test", "worse on test")
    shares = [f"{np.mean(promoted[kind]):.0%} of {len(promoted[kind])}" for kind in kinds]
    return [name, labels, *shares, ", ".join(f"{100 * each:.1f}" for each in lost), f"{100 * tuned:.1f}"]


def screening(name: str, pool: Pool, foreign: Pool, seeds: range) -> list[object]:
    outcomes = defaultdict(list)
    with threadpool_limits(1):
        for kind, outcome in (each for seed in seeds for each in held_back(pool, foreign, seed)):
            outcomes[kind].append(outcome)
    return [name, *(f"{np.mean(outcomes[kind]):.1%}" for kind in ("foreign", "wrong", "ordinary"))]


def with_several_labels(garments: Pool) -> Pool:
    read = task_of("multi_label").labelling.read
    texts = {
        label: read([name for name, own in GARMENTS.items() if label in own]) for label in garments.classes
    }
    labels = np.array([texts[label] for label in garments.labels], object)
    return replace(garments, labels=labels, classes=tuple(GARMENTS), task="multi_label")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0, help="the rules were tuned on seeds from 1000")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--drifts", type=int, default=2, help="runs of 100 weeks, for each way")
    parser.add_argument("--only", choices=("judging", "screening"))
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.trials)
    flowers = Pool.of(DATA / "flowers", STORE)
    garments = Pool.of(clothes(FASHION_MNIST, CACHE / "clothes-3000", 3000), STORE)
    sets = {"Flowers": flowers, "Fashion-MNIST": garments}

    with ProcessPoolExecutor(mp_context=get_context("spawn")) as workers:
        if given.only != "screening":
            header(
                *("Pictures", "Labels", "Ordinary weeks promoted", "Worse models promoted"),
                *("Ordinary, on the test split alone", "Worse, alone", "Points lost in 100 weeks, by way"),
                "Lost by keeping whatever passes",
            )
            all_sets = sets | {"Fashion-MNIST, six labels": with_several_labels(garments)}
            cases = product(all_sets.items(), (300, 700))
            for job in [workers.submit(judging, *each, size, seeds, given.drifts) for each, size in cases]:
                row(*job.result())
        if given.only != "judging":
            print()
            header("Pictures", "Foreign ones held back", "Wrong-class ones", "Ordinary weeks that hold any")
            seeds, others = range(seeds.start, seeds.start + 2 * len(seeds)), (garments, flowers)
            for job in [
                workers.submit(screening, *each, other, seeds)
                for each, other in zip(sets.items(), others, strict=True)
            ]:
                row(*job.result())


if __name__ == "__main__":
    main()
