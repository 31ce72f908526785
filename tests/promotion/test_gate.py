import re

import numpy as np
import pytest

from imagepipeline.artifacts.decisions import Decision
from imagepipeline.artifacts.metrics import Comparison, Detector, Estimate, OperatingPoint, Scores
from imagepipeline.gate.detector import check_detector
from imagepipeline.gate.floors import check_chance, check_floors, check_found
from imagepipeline.gate.gain import paired_gain
from imagepipeline.gate.versions import Standard
from imagepipeline.spec.promote import DetectorSettings, Floors, PromoteSettings
from imagepipeline.tasks.single_label.predictions import SingleLabelPredictions
from imagepipeline_data.errors import UserError


def points(value, half_width):
    return Estimate(value=value / 100, low=(value - half_width) / 100, high=(value + half_width) / 100)


def standard(value, half_width=1, *, is_repaired=False, **more):
    comparison = Comparison(pictures=300, difference=None, gain=points(value, half_width), **more)
    return Standard(1, "current", comparison, is_repaired)


@pytest.mark.parametrize(
    ("held_to", "passes", "words"),
    [
        (standard(2), True, "it is better than version 1 in mean F1"),
        (standard(10, 11), True, "it loses at most the margin of 2 points of mean F1"),
        (standard(-1), True, "it loses at most the margin"),
        (standard(-1, 0.5), True, "it is worse than version 1 in mean F1, but by less than the margin"),
        (standard(0.8, 8.8), False, "the gate cannot tell whether it loses over 2 points of mean F1"),
        (standard(-2.5, 7.3), False, "the gate cannot tell"),
        (standard(-2), False, "it is worse than version 1 in mean F1, and may be so by more than the margin"),
        (standard(-4), False, "it is worse than version 1 in mean F1, by more than the margin"),
        (standard(-2, added=("new",)), False, "it is worse"),
        (standard(0, gains_alone={"": points(-5, 4)}), True, "it loses at most"),
        (standard(0, gains_alone={"": points(-7, 4)}), False, "on the test split it is worse"),
        (standard(2, gains_alone={"uploads": points(-7, 4)}), False, 'on the test set "uploads" it is worse'),
        (standard(-2.2, 3, is_repaired=True), True, "it takes out pictures that a recent version added"),
        (standard(-9, 3, is_repaired=True), False, "by more than the margin"),
        (Standard(1, "current", Comparison(pictures=0, difference=None)), False, "it cannot be compared"),
    ],
)
def test_the_truth_table(held_to, passes, words):
    check = held_to.check(0.02, "mean F1")
    assert check.stops != passes and words in check.gist
    gains = [held_to.comparison.gain, *held_to.comparison.gains_alone.values()]
    said = f"{check.gist} {check.reason} {check.advice}"
    assert "worse" not in said or any(gain.high < 0 for gain in gains)
    assert "better" not in said or gains[0].low > 0


def test_a_loss_that_passes_only_as_a_repair_says_so_beside_its_figures():
    assert "passes only because it takes out" in standard(-7.2, 6, is_repaired=True).check(0.02, "F1").reason


@pytest.mark.parametrize(
    ("false_alarms", "prevalence", "obstacle"),
    [(9, 0.5, "so many false alarms"), (0, 0.01, "so few pictures")],
)
def test_an_unproven_detector_names_its_obstacle(false_alarms, prevalence, obstacle):
    counts = {"false_alarms": false_alarms, "positives": 40, "negatives": 41}
    seen = OperatingPoint(precision=0.81, precision_at_least=0.7, recall=0.95, **counts)
    tuned = Detector(status="unproven", threshold=0.6, validation=seen, test=None, curve=None)
    target = DetectorSettings(**{"class": "logo"}, precision=0.8, prevalence=prevalence)
    reason = check_detector(tuned, target, 0.5).reason
    assert obstacle in reason and ("It would take at least" in reason) == (not false_alarms)


@pytest.mark.parametrize(("value", "half_width"), [(3.4, 12), (-0.9, 4.4), (0.5, 3)])
def test_a_doubtful_candidate_is_told_the_pictures_and_the_margin_that_would_pass_it(value, half_width):
    def passes(more=0, margin=0.02):
        return not standard(value, half_width * (300 / (300 + more)) ** 0.5).check(margin, "F1").stops

    advice = standard(value, half_width).check(0.02, "F1").advice
    more, margin = re.search(r"about ([\d,]+) more pictures.*promote.margin to ([\d.]+) ", advice).groups()
    more = int(more.replace(",", ""))
    assert passes(1.1 * more) and not passes(0.9 * more)
    assert passes(margin=float(margin)) and not passes(margin=float(margin) - 0.002)


@pytest.mark.parametrize(
    ("baseline", "moves"),
    [
        (standard(0.9), False),
        (standard(1.1), True),
        (standard(0, added=("new",)), True),
        (standard(0, renamed={"a": "b"}, lost=("c",)), False),
        (standard(0, is_repaired=True), True),
    ],
)
def test_the_baseline_moves_for_a_significant_gain_a_new_class_or_a_repair(baseline, moves):
    assert baseline.is_superseded == moves


@pytest.mark.parametrize(
    ("never_found", "floors", "stops"),
    [({"b": 10}, {}, True), ({"b": 9}, {}, False), ({"b": 40}, {"min_class_recall": {"b": 0}}, False)],
)
def test_a_class_with_enough_pictures_must_be_found(never_found, floors, stops):
    assert any(check.stops for check in check_found(never_found, PromoteSettings(**floors))) == stops


def scores(not_finite=0, **classes):
    """Takes each class's hits and pictures. A miss is given to the next class."""
    truth = np.repeat(range(len(classes)), [size for _, size in classes.values()])
    missed = np.concatenate([np.arange(size) >= hits for hits, size in classes.values()])
    predicted = (truth + missed) % len(classes)
    confidence = 1.0 * (np.arange(len(truth)) >= not_finite)
    return SingleLabelPredictions.measure(
        SingleLabelPredictions(Decision(tuple(classes)), truth, predicted[:, None], confidence[:, None])
    )


@pytest.mark.parametrize(
    ("measured", "floors", "stops"),
    [
        (scores(a=(40, 50), b=(40, 50)), {"min_balanced_accuracy": 0.8}, []),
        (scores(a=(40, 50), b=(39, 50)), {"min_balanced_accuracy": 0.8}, ["failed"]),
        (scores(a=(50, 50), b=(3, 5)), {"min_recall": 0.8}, []),
        (scores(a=(50, 50), b=(30, 50)), {"min_recall": 0.8}, ["failed"]),
        (scores(a=(50, 50), b=(30, 50)), {"min_recall": 0.8, "min_class_recall": {"b": 0.5}}, []),
        (scores(a=(50, 50), b=(1, 1)), {"min_recall": 0.8}, ["failed"]),
        (scores(a=(50, 50), b=(1, 1)), {"min_recall": 0.8, "min_class_recall": {"b": 0}}, []),
        (scores(a=(50, 50), b=(1, 1)), {"min_recall": 0.8, "min_class_test_pictures": 1}, []),
        (scores(a=(50, 50), b=(0, 0)), {"min_recall": 0.5}, ["failed"]),
        (scores(a=(50, 50), b=(0, 0)), {}, []),
        (scores(a=(50, 50), b=(50, 50)), {"min_class_recall": {"left out": 0.5}}, ["failed"]),
        (scores(a=(50, 50), b=(0, 8)), {"min_recall": 0.2}, ["failed"]),
        (scores(a=(50, 50), b=(4, 8)), {"min_recall": 0.2}, []),
        (scores(a=(15, 15), b=(15, 15)), {}, []),
        (scores(a=(15, 15), b=(14, 14)), {}, ["failed"]),
        (scores(not_finite=1, a=(50, 50), b=(50, 50)), {}, ["barred"]),
    ],
)
def test_floors(measured, floors, stops):
    checks = check_floors(measured, PromoteSettings(**floors), "ab")
    assert [check.result for check in checks if check.stops] == stops


@pytest.mark.parametrize("sizes", [(15, 15), (95, 5), (40,) * 5, (60, 60, 1, 1, 1)])
@pytest.mark.parametrize("favours_the_large", [False, True])
def test_guessing_passes_for_knowledge_about_once_in_a_hundred(sizes, favours_the_large):
    random, truth = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    shares = np.divide(sizes, len(truth)) if favours_the_large else None

    def is_promoted():
        guesses = random.choice(len(sizes), (len(truth), 1), p=shares)
        answers = SingleLabelPredictions(
            Decision(tuple("abcde")[: len(sizes)]), truth, guesses, np.ones(guesses.shape)
        )
        return not list(check_chance(answers.measure()))

    assert sum(is_promoted() for _ in range(100)) <= 3


def test_a_modest_model_is_told_from_chance_and_under_30_pictures_nothing_is_asked():
    assert not list(check_chance(scores(a=(12, 15), b=(11, 15))))
    assert not list(check_chance(scores(a=(7, 15), b=(7, 14))))
    assert list(check_chance(scores(a=(8, 15), b=(8, 15))))


def test_an_extra_test_set_without_a_usable_picture_fails_its_floors():
    [check] = check_floors(Scores(pictures=0, not_finite=0), Floors(), "ab", "uploads")
    assert check.stops
    assert '"uploads" has 0' in check.reason


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"min_class_recall": {"herron": 0.5}},
            'min_class_recall: there is no class "herron". Did you mean "heron"',
        ),
        ({"detector": {"class": "crane", "precision": 0.9, "prevalence": 0.1}}, "promote.detector.class"),
        ({"test_sets": {"upload": {}}}, 'Did you mean "uploads"'),
        ({"test_sets": {"uploads": {"min_class_recall": {"x": 1}}}}, "test_sets.uploads.min_class_recall"),
    ],
)
def test_a_name_that_the_data_lacks_is_refused(settings, words):
    with pytest.raises(UserError, match=words):
        PromoteSettings(**settings).check_against(["heron", "stork"], ["uploads"])


def test_probabilities_that_mean_nothing_do_not_pass_for_a_loss_of_accuracy():
    truth = np.arange(600) % 2
    sure, hesitant = (
        SingleLabelPredictions(
            Decision(("a", "b")), truth, np.c_[truth, 1 - truth], np.tile([p, 1 - p], (600, 1))
        )
        for p in (0.99, 0.5001)
    )
    found = paired_gain(hesitant, sure, {"a": "a", "b": "b"}, np.arange(600))
    assert found.is_counted and found.estimate.low < found.estimate.value == 0


def test_relatives_count_once_in_the_interval():
    random, truth = np.random.default_rng(0), np.arange(200) % 2
    right = random.uniform(0.55, 1, (2, 200))

    def half_width(rows):
        ranked = np.c_[truth, 1 - truth][rows]
        pair = (
            SingleLabelPredictions(Decision(("a", "b")), truth[rows], ranked, np.c_[p, 1 - p][rows])
            for p in right
        )
        estimate = paired_gain(*pair, {"a": "a", "b": "b"}, rows).estimate
        return estimate.high - estimate.value

    assert half_width(np.arange(200).repeat(9)) == pytest.approx(half_width(np.arange(200)), rel=0.3)
