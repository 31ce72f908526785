"""The arithmetic of several labels, beside scikit-learn's."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from imagepipeline.artifacts.decisions import LabelDecision, Unknown
from imagepipeline.gate.gain import paired_gain
from imagepipeline.report.advice import what_to_try
from imagepipeline.tasks.multi_label.learning import Sigmoids
from imagepipeline.tasks.multi_label.metrics import best_thresholds
from imagepipeline.tasks.multi_label.out_of_fold import MultiLabelOutOfFold
from imagepipeline.tasks.multi_label.predictions import MultiLabelPredictions, texts_of
from imagepipeline.training.regression import Block, Linear, fit

DECISION = LabelDecision(tuple("abc"), cuts=(0.5, 0.4, 0.2))


def drawn(count, seed=0):
    """Returns targets, and the logits of their true probabilities."""
    random = np.random.default_rng(seed)
    logits = random.normal([0, -2, -4], 2.5, (count, 3)).astype("float32")
    return (random.random(logits.shape) < expit(logits)).astype("int8"), logits


def test_scores_are_scikit_learns_on_the_cells_that_are_known():
    targets, logits = drawn(600)
    targets[::3, 1] = -1
    answers = MultiLabelPredictions(DECISION, targets, expit(logits))
    scores = answers.measure()
    for at, label in enumerate("abc"):
        known, ours = targets[:, at] >= 0, scores.classes[label]
        truth, given, ranks = targets[known, at], answers.present[known, at], logits[known, at]
        assert (ours.precision.value, ours.recall.value, ours.f1.value) == pytest.approx(
            metrics.precision_recall_fscore_support(truth, given, average="binary")[:3]
        )
        assert ours.average_precision.value == pytest.approx(metrics.average_precision_score(truth, ranks))
        assert ours.auc.value == pytest.approx(metrics.roc_auc_score(truth, ranks))
    for name in ("f1", "average_precision"):
        each = [getattr(one, name).value for one in scores.classes.values()]
        assert getattr(scores.headline, name) == pytest.approx(np.mean(each))

    logits[::3, 1] *= -1
    assert MultiLabelPredictions(DECISION, targets, expit(logits)).measure() == scores


def test_guessing_is_told_from_knowing_even_when_the_labels_go_together():
    def p_value(targets, logits):
        return MultiLabelPredictions(DECISION, targets, expit(logits)).measure().chance.p_value

    assert p_value(*drawn(100)) < 0.001
    alike = [
        p_value(drawn(60, seed)[0][:, [0] * 3], drawn(60, 100 + seed)[1][:, [0] * 3]) for seed in range(40)
    ]
    assert 0.35 < np.mean(alike) < 0.7 and np.mean(np.less(alike, 0.05)) <= 0.1


def test_calibration_undoes_each_labels_bias():
    targets, logits = drawn(20_000)
    skewed = logits * np.float32([3, 2, 2.5]) + np.float32([0, 3, 5])
    assert np.abs(expit(Sigmoids().calibrate(targets, skewed)(skewed)) - expit(logits)).mean() < 0.006


def test_thresholds_come_near_the_best_f1_on_other_pictures():
    (targets, logits), (truth, unseen) = drawn(2000), drawn(20_000, 1)
    for at, threshold in enumerate(best_thresholds(targets, expit(logits))):
        precision, recall, _ = metrics.precision_recall_curve(truth[:, at], unseen[:, at])
        best = np.max(2 * precision * recall / (precision + recall + 1e-12))
        assert metrics.f1_score(truth[:, at], expit(unseen[:, at]) >= threshold) > best - 0.01


def test_a_rare_label_is_lifted_and_an_unknown_cell_weighs_nothing():
    targets = np.array([[1, 1]] + [[0, 1]] * 8 + [[0, -1]], "int8")
    weights = Sigmoids().weights(targets, np.ones(10), 1)
    assert weights[:, 0] == pytest.approx([5] + [5 / 9] * 9) and weights[:, 1] == pytest.approx([1] * 9 + [0])


def test_the_solved_head_is_one_logistic_regression_for_each_label():
    targets, features = drawn(500)
    targets[:200, 2] = -1
    block = Block(features, targets, Sigmoids().weights(targets, np.ones(500), 0))
    ours = fit(Sigmoids(), lambda: [block], Linear.zeros(3, 3), penalty=2, tolerance=1e-9)
    for at, known in enumerate(targets.T >= 0):
        theirs = LogisticRegression(C=0.5, tol=1e-8).fit(features[known], targets[known, at])
        np.testing.assert_allclose(ours.kernel[:, at], theirs.coef_[0], atol=0.01)


def test_the_label_is_the_likeliest_that_applies_or_none_or_unknown():
    decision = LabelDecision(("a", "b", "none"), None, Unknown(above=0.9, label="unknown"), (0.5, 0.4, 0.2))
    scores = np.float32([[0.45, 0.41, 0.3], [0.45, 0.3, 0.1], [0.9, 0.8, 0.7]])
    told = decision.to_columns(np.tile(range(3), (3, 1)), scores, np.array([0, 0, 0.95]))
    assert told["labels"] == [["b", "none"], [], []] and told["label"] == ["b", "(none)", "unknown"]
    assert told["score"] == pytest.approx([0.41, 0.45, 0.9])


def test_a_version_is_compared_on_shared_labels_with_merged_ones_as_one():
    targets = np.int8([[1, 0, 1], [1, 1, 0], [0, 1, 0], [0, 0, 1]])
    ours = MultiLabelPredictions(DECISION, targets, np.float32(targets * [1, 1, 0]))
    old = LabelDecision(("a1", "a2", "b"), cuts=(0.5,) * 3)
    theirs = MultiLabelPredictions(
        old, targets[:, [0, 0, 1]], np.float32([[1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 0]])
    )
    difference = paired_gain(ours, theirs, {"a1": "a", "a2": "a", "b": "b"}, np.arange(4)).counted
    assert (difference.candidate, difference.version) == pytest.approx((1, (1 + 2 / 3) / 2))


def test_suspects_are_missing_and_wrong_labels_in_turn():
    random, rows = np.random.default_rng(0), np.arange(1000)
    flags = random.random((1000, 3)) < [0.4, 0.15, 0]
    flags[:, 2] = flags[:, 1]
    features = (6 * flags[:, :2] @ np.eye(2, 30) + random.normal(size=(1000, 30))).astype("float32")
    missing, wrong = np.flatnonzero(flags[:, 0])[:10], np.flatnonzero(~flags[:, 0])[:10]
    flags[missing, 0], flags[wrong, 0] = False, True
    pictures = pa.table(
        dict.fromkeys(["key", "split", "page", "sha1"], rows) | {"label": texts_of(flags, "abc")}
    )
    out_of_fold = MultiLabelOutOfFold.from_features(
        pictures, list("abc"), lambda: [(rows, features)], rows % 10
    )

    top = out_of_fold.suspects()[:20].to_pylist()
    assert len({row["key"] for row in top if row["missing"] == "a"} & {*missing}) >= 8
    assert len({row["key"] for row in top if row["wrong"] == "a"} & {*wrong}) >= 8
    assert all(("a" in row["suggested"]) == (row["missing"] == "a") for row in top[:10])
    assert [pair["labels"] for pair in what_to_try(out_of_fold)["pairs"]] == [["b", "c"]]
