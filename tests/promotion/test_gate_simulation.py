"""The gate's benchmark in small, with the pixels of scikit-learn's digits as features."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits

from benchmarks import gate
from benchmarks.pools import Pool


@pytest.fixture(scope="module")
def digits():
    pixels, labels = load_digits(return_X_y=True)
    sha1s = np.array([hashlib.sha1(each).hexdigest() for each in pixels.copy()], object)
    return Pool(sha1s, labels.astype(str).astype(object), pixels.astype("float32"), tuple("0123456789"))


def test_ordinary_weeks_pass_on_300_labels_and_models_a_few_points_worse_do_not(digits):
    promoted = gate.single_weeks(digits, 300, range(12))
    assert len(promoted["worse"]) >= 5
    assert np.mean(promoted["ordinary"]) > 0.8 and np.mean(promoted["worse"]) <= 0.2
    assert np.mean(promoted["worse on test"]) <= 0.2


def test_small_losses_do_not_add_up(digits, monkeypatch):
    monkeypatch.setattr(gate, "WEEKS", 20)
    monkeypatch.setitem(gate.WAYS, gate.fewer_pictures, 0.95)
    assert gate.points_lost(digits, 300, gate.fewer_pictures, 0) < 0.025


@pytest.mark.parametrize("seed", range(3))
def test_junk_is_held_back_and_an_ordinary_week_is_not(digits, seed):
    scrambled = replace(digits, features=np.random.default_rng(seed).permuted(digits.features, axis=1))
    assert dict(gate.held_back(digits, scrambled, seed)) == {
        "ordinary": False,
        "foreign": True,
        "wrong": True,
    }


@pytest.mark.parametrize("several", [False, True])
def test_the_estimate_is_in_points_of_the_score(digits, several):
    pool = gate.with_several_labels(digits) if several else digits
    is_test, losses, estimates = np.arange(len(pool)) % 7 == 0, [], []
    for seed in range(3):
        dataset, truth = np.split(np.random.default_rng(seed).permutation(len(pool)), [900])
        version = pool.retrain(dataset, is_test)
        candidate = replace(pool, features=pool.features[:, seed::3]).retrain(dataset, is_test)
        losses.append(version.score_on(truth, pool.labels) - candidate.score_on(truth, pool.labels))
        estimates.append(-candidate.against(version).gain.value)
    assert np.mean(losses) > 0.04 and np.mean(estimates) == pytest.approx(np.mean(losses), rel=0.3)


def test_several_labels_are_judged_as_safely(digits):
    promoted = gate.single_weeks(gate.with_several_labels(digits), 700, range(6))
    assert promoted["worse"] and not any(promoted["worse"]) and all(promoted["ordinary"])
