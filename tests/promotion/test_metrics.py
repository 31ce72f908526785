from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics as reference

from imagepipeline.artifacts.decisions import Decision, Threshold
from imagepipeline.gate.detector import check_detector, tune
from imagepipeline.spec.promote import DetectorSettings
from imagepipeline.tasks.intervals import proportion
from imagepipeline.tasks.single_label.comparison import paired_difference
from imagepipeline.tasks.single_label.predictions import SingleLabelPredictions


def answers_from(truth, probabilities):
    ranked = np.argsort(-probabilities, axis=1)
    scores = np.take_along_axis(probabilities, ranked, axis=1)
    return SingleLabelPredictions(
        Decision(tuple("abcd")[: probabilities.shape[1]]), np.asarray(truth), ranked, scores
    )


def simulated(pictures, shares, skill, seed=0):
    """A calibrated model: each picture's evidence for its class is `skill` standard deviations."""
    random = np.random.default_rng(seed)
    truth = random.choice(len(shares), pictures, p=shares)
    evidence = random.normal(size=(pictures, len(shares))) + skill * np.eye(len(shares))[truth]
    probabilities = softmax(skill * evidence + np.log(shares), axis=1)
    return answers_from(truth, probabilities), probabilities


def test_scores_equal_those_of_scikit_learn():
    answers, probabilities = simulated(500, [0.6, 0.25, 0.1, 0.05], 1.5)
    truth, predicted, scores = answers.truth, answers.predicted, answers.measure()
    assert scores.accuracy.value == pytest.approx(reference.accuracy_score(truth, predicted))
    assert scores.balanced_accuracy.value == pytest.approx(
        reference.balanced_accuracy_score(truth, predicted)
    )
    assert scores.auc.value == pytest.approx(reference.roc_auc_score(truth, probabilities, multi_class="ovr"))
    names = ("precision", "recall", "f1")
    for average in ("macro", "weighted"):
        expected = reference.precision_recall_fscore_support(truth, predicted, average=average)[:3]
        assert [getattr(getattr(scores, average), name).value for name in names] == pytest.approx(expected)
    for name, expected in zip(
        names, reference.precision_recall_fscore_support(truth, predicted), strict=False
    ):
        assert [getattr(each, name).value for each in scores.classes.values()] == pytest.approx(expected)
    matrix = reference.confusion_matrix(truth, predicted)
    assert [cell.pictures for cell in scores.confusion] == matrix[matrix > 0].tolist()


@pytest.mark.parametrize(("hits", "trials"), [(0, 3), (7, 9), (50, 50)])
def test_a_share_has_wilsons_interval(hits, trials):
    found, expected = proportion(hits, trials), binomtest(hits, trials).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_intervals_hold_the_true_score_about_nineteen_times_in_twenty():
    def estimates(scores):
        return [
            scores.balanced_accuracy,
            scores.auc,
            scores.macro.f1,
            scores.classes["b"].f1,
        ]

    shares = [0.7, 0.2, 0.1]
    truths = [
        each.value for each in estimates(SingleLabelPredictions.measure(simulated(200_000, shares, 1.5)[0]))
    ]
    samples = [
        estimates(SingleLabelPredictions.measure(simulated(200, shares, 1.5, seed)[0]))
        for seed in range(1, 61)
    ]
    held = [[e.low <= true <= e.high for e, true in zip(each, truths, strict=True)] for each in samples]
    assert 0.92 < np.mean(held) < 0.99


def test_a_perfect_score_on_few_pictures_still_has_doubt():
    scores = SingleLabelPredictions.measure(answers_from([0, 1] * 5, np.eye(2)[[0, 1] * 5]))
    for name in ("accuracy", "balanced_accuracy", "auc"):
        assert getattr(scores, name).value == 1
        assert getattr(scores, name).low < 0.8


def test_calibration_tells_an_honest_model_from_one_that_is_too_sure():
    answers, probabilities = simulated(5000, [0.5, 0.5], 1)
    too_sure = answers_from(answers.truth, softmax(4 * np.log(probabilities), axis=1))
    assert answers.measure().calibration.error < 0.02 < 0.1 < too_sure.measure().calibration.error


def test_nan_predictions_are_counted_and_never_reach_a_score():
    rows = pa.table(
        {"label": ["a", "b"], "classes": [[0, 1], [0, 1]], "scores": [[0.9, 0.1], [np.nan, np.nan]]}
    )
    scores = SingleLabelPredictions.tuned(["a", "b"], rows).measure()
    assert scores.not_finite == 1
    assert np.isfinite([scores.auc.value, scores.calibration.error]).all()


def test_a_new_class_does_not_count_against_the_shared_ones():
    answers = answers_from([0, 1], np.array([[0.3, 0.1, 0.6], [0.3, 0.1, 0.6]]))
    assert answers.errors(np.array([0, 1, -1])).tolist() == [0, 0.5]
    assert answers.squared_errors(np.array([0, 1, -1]), 1) == pytest.approx([1 / 16, 9 / 16])
    assert answers.squared_errors(np.array([0, 1, 0]), 1) == pytest.approx([0.01, 0.81])


def test_the_paired_difference_weighs_classes_equally():
    truth = np.array([0] * 90 + [1] * 10)
    difference = paired_difference(truth, truth == 0, np.ones(100, bool))
    assert (difference.candidate, difference.version) == (0.5, 1)
    assert difference.low < -0.5 < difference.high < 0


def detector(precision, prevalence, **more):
    return DetectorSettings(**{"class": "a"}, precision=precision, prevalence=prevalence, **more)


def test_a_threshold_chosen_on_balanced_validation_keeps_its_precision_in_rare_traffic():
    validation, test = (simulated(20_000, [0.5, 0.5], 2.7, seed)[0] for seed in (1, 2))
    tuned = tune(validation, test, detector(0.8, 0.01))
    threshold = Threshold(label="a", score=tuned.threshold)
    balanced, _ = simulated(400_000, [0.5, 0.5], 2.7, seed=3)
    traffic = balanced[(balanced.truth == 1) | (np.arange(len(balanced)) % 99 == 0)]
    shipped = replace(traffic, decision=replace(traffic.decision, threshold=threshold))
    said = np.array(shipped.decision.output_labels)[shipped.predicted]

    assert (traffic.truth[traffic.predicted == 0] == 0).mean() < 0.3
    assert 0.8 < (traffic.truth[np.array(said) == "a"] == 0).mean() < 0.92
    assert set(said) == {"a", "b", "unsure"}
    assert check_detector(tuned, detector(0.8, 0.01, required=True), 0.5).result == "passed"
    expected = reference.average_precision_score(traffic.truth == 0, traffic.score_of(0))
    assert tuned.curve.area == pytest.approx(expected, abs=0.03)


def test_a_target_that_few_pictures_cannot_show_is_said_so():
    answers, _ = simulated(100, [0.5, 0.5], 5)
    tuned = tune(answers, answers, detector(0.9, 0.01))
    check = check_detector(tuned, detector(0.9, 0.01), 0.5)
    assert check.result == "noted"
    assert "cannot be shown with so few pictures" in check.reason
    assert "at least 2,670" in check.reason
    assert check_detector(tuned, detector(0.9, 0.01, required=True), 0.5).stops


def test_a_target_that_no_threshold_reaches_is_said_so():
    surest_is_wrong = answers_from([1, 0, 0, 1], np.array([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.1, 0.9]]))
    tuned = tune(surest_is_wrong, surest_is_wrong, detector(0.9, 0.5))
    assert (
        "cannot be reached. The best on validation is 66.7%"
        in check_detector(tuned, detector(0.9, 0.5), 0.5).reason
    )
