from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from imagepipeline.spec import parse_job
from imagepipeline.tasks import task_of
from imagepipeline.training import solving
from imagepipeline.training.examples import Examples
from imagepipeline.training.held_out import folds_of

CLASSES, WIDTH = list("abcd"), 40
MEANS = np.eye(WIDTH, len(CLASSES), dtype="float32")
NAMES = 8 * MEANS


class InMemory(NamedTuple):
    examples: Examples
    features: np.ndarray
    window_size: int = 1 << 20

    def read(self, rows):
        return self.features[rows]


def pictures(each, seed=0):
    labels = np.arange(each * len(CLASSES)) % len(CLASSES)
    noise = np.random.default_rng(seed).normal(0, 0.4, (len(labels), WIDTH))
    return (MEANS.T[labels] + noise + 3).astype("float32"), labels


def solved(features, labels, names, task="single_label"):
    job = parse_job({"name": "a", "source": {"folder": "."}, "task": task})
    ids = [str(at) for at in range(len(labels))]
    rows = {"sha1": ids, "duplicate_group": ids, "class_index": labels, "label": np.take(CLASSES, labels)}
    examples = Examples.of(pa.table(rows | {"weight": np.ones(len(ids))}), 0, task_of(task).learning, CLASSES)
    reader, validates = InMemory(examples, features), np.zeros(len(ids), bool)
    return solving.solve(job, len(CLASSES), reader, validates, across_folds=True, names=names)


def accuracy(solution):
    features, labels = pictures(100, seed=1)
    return np.mean(solution.head.logits(features).argmax(axis=1) == labels)


@pytest.mark.parametrize(("each", "task"), [(1, "single_label"), (2, "single_label"), (3, "multi_label")])
def test_names_help_a_head_that_has_few_labels(each, task):
    plain, named = (solved(*pictures(each), names, task) for names in (None, NAMES))
    assert accuracy(named) > accuracy(plain) + 0.1


@pytest.mark.parametrize("each", [1, 20])
def test_names_of_the_wrong_classes_leave_the_plain_head(each):
    plain, named = (solved(*pictures(each), names) for names in (None, np.roll(NAMES, 1, axis=1)))
    assert named.epochs[-1]["weight_of_names"] == 0
    assert np.array_equal(named.head.kernel, plain.head.kernel)


def test_names_help_the_rare_classes_beside_a_common_one():
    features, labels = pictures(30)
    kept = (labels == 0) | (np.arange(len(labels)) < 8)
    plain, named = (solved(features[kept], labels[kept], names) for names in (None, NAMES))
    assert accuracy(named) > accuracy(plain) + 0.2


def test_the_head_adds_the_names_own_logits():
    features, labels = pictures(3)
    plain, named = (solved(features, labels, names) for names in (None, NAMES))
    added = named.epochs[-1]["weight_of_names"] * (features - features.mean(axis=0)) @ NAMES
    assert named.head.logits(features) - plain.head.logits(features) == pytest.approx(added, abs=1e-3)


def test_a_folds_labels_do_not_reach_its_own_scores(monkeypatch):
    monkeypatch.setattr(
        solving, "choose_penalty", lambda *_: 10.0
    )  # All folds share it, with or without names.
    features, labels = pictures(15)
    honest = solved(features, labels, NAMES)
    in_fold = folds_of(pa.table([list(map(str, range(60)))] * 2, ["sha1", "duplicate_group"])) == 0
    spoilt = solved(features, np.where(in_fold, (labels + 1) % 4, labels), NAMES)

    assert spoilt.epochs[-1]["weight_of_names"] != honest.epochs[-1]["weight_of_names"]
    own, others = slice(in_fold.sum()), slice(in_fold.sum(), None)
    assert np.array_equal(spoilt.out_of_fold.logits[own], honest.out_of_fold.logits[own])
    assert not np.allclose(spoilt.out_of_fold.logits[others], honest.out_of_fold.logits[others])
