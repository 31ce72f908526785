import re

import numpy as np
import pytest
from scipy.optimize import brentq

from imagepipeline.artifacts.decisions import Decision
from imagepipeline.artifacts.metrics import Comparison, Difference, Scores
from imagepipeline.gate.comparison import check_versions, next_baselines
from imagepipeline.gate.floors import check_chance, check_floors
from imagepipeline.spec.promote import Floors, PromoteSettings
from imagepipeline.tasks.single_label.predictions import SingleLabelPredictions
from imagepipeline_data.errors import UserError


def gain(points, reach=1.5, pictures=1000, **classes):
    value, reach = points / 100, reach / 100
    difference = Difference(candidate=0.8 + value, version=0.8, low=value - reach, high=value + reach)
    return Comparison(pictures=pictures, difference=difference, **classes)


NEW = {"added": ("new",)}


@pytest.mark.parametrize(
    ("baseline", "current", "passes", "words"),
    [
        (gain(2), gain(2), True, "It is better than version 1"),
        (gain(10, 8, 60), gain(10, 8, 60), True, "It is better than version 1"),
        (gain(10, 12, 40), gain(10, 12, 40), True, "It scores better than version 1"),
        (gain(0), gain(0), True, "about as good as version 1"),
        (gain(-1), gain(0), False, "could be more than 2 points worse than version 1"),
        (gain(-1, reach=0.5), gain(0), True, "about as good as version 1"),
        (gain(1, reach=4), gain(1), False, "could be more than"),
        (gain(0), gain(-1), True, "about as good as version 2"),
        (gain(0), gain(-2), False, "It is worse than version 2"),
        (gain(-1, **NEW), gain(-1, **NEW), True, "about as good as version 1"),
        (gain(-1, renamed={"a": "b"}), gain(-1, renamed={"a": "b"}), True, "about as good as version 1"),
        (gain(-2, **NEW), gain(0, **NEW), False, "It is worse than version 1"),
        (gain(-2, 9, 99), gain(0, 9, 99), True, "about as good as"),
        (gain(-3, 9, 99), gain(0, 9, 99), False, "It is worse than"),
        (gain(-1.9, 9, 101), gain(0, 9, 101), True, "about as good as"),
        (gain(3.4, 6, 200), gain(3.4, 6, 200), True, "It scores better than"),
        (Comparison(pictures=0, difference=None), gain(0), False, "cannot be compared"),
    ],
)
def test_the_truth_table(baseline, current, passes, words):
    checks = list(check_versions({1: baseline, 2: current}, 2, [1], margin=0.02))
    assert (not any(check.stops for check in checks)) == passes
    assert words in " ".join(check.reason for check in checks if passes or check.stops)


def passes(comparison, margin=0.02):
    return not any(check.stops for check in check_versions({1: comparison}, 1, [1], margin))


@pytest.mark.parametrize("classes", [{}, NEW])
def test_one_more_test_picture_never_moves_the_bar_by_a_tenth_of_a_point(classes):
    def bar(pictures):
        reach = 62 / pictures**0.5  # Of models that differ on a tenth of the pictures.
        return brentq(
            lambda points: passes(gain(points, reach, pictures, **classes)) - 0.5, -20, 20, xtol=1e-3
        )

    assert np.abs(np.diff([bar(pictures) for pictures in range(30, 1100)])).max() < 0.1


@pytest.mark.parametrize(("points", "reach", "pictures"), [(3.4, 12, 300), (-0.9, 4.4, 200), (0.5, 3, 2000)])
def test_a_doubtful_candidate_is_told_the_pictures_and_the_margin_that_would_pass_it(points, reach, pictures):
    def with_more(more):
        total = round(pictures + more)
        return gain(points, reach * (pictures / total) ** 0.5, total)

    [check] = check_versions({1: with_more(0)}, 1, [1], 0.02)
    more, margin = re.search(
        r"about ([\d,]+) more test pictures.*promote.margin to ([\d.]+)\.", check.advice
    ).groups()
    more = int(more.replace(",", ""))
    assert passes(with_more(1.1 * more)) and not passes(with_more(0.9 * more))
    assert passes(with_more(0), float(margin)) and not passes(with_more(0), float(margin) - 0.002)


def test_a_baseline_that_is_also_current_may_not_be_significantly_better_even_within_the_margin():
    [check] = check_versions({1: gain(-1, reach=0.5)}, 1, [1], margin=0.02)
    assert check.stops


@pytest.mark.parametrize(
    ("comparisons", "expected"),
    [
        ({}, (9,)),
        ({1: gain(1)}, (1,)),
        ({1: gain(2)}, (9,)),
        ({1: gain(0, **NEW)}, (1, 9)),
        ({1: gain(0, renamed={"a": "b"})}, (1, 9)),
        ({1: gain(0, **NEW), 4: gain(0)}, (1, 4)),
        ({1: gain(0, **NEW), 4: gain(2)}, (1, 9)),
        ({1: gain(2, **NEW), 4: gain(0)}, (9,)),
    ],
)
def test_the_baseline_moves_only_for_a_significant_gain_and_changed_classes_get_their_own(
    comparisons, expected
):
    assert next_baselines(9, comparisons, list(comparisons)) == expected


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
