import numpy as np
import pytest

from imagepipeline.artifacts.metrics import Comparison, Difference, Scores
from imagepipeline.evaluation.answers import Answers
from imagepipeline.evaluation.gate import check_floors, check_versions, next_baselines
from imagepipeline.evaluation.metrics import measure
from imagepipeline.spec.promote import Floors, PromoteSettings
from imagepipeline_data.errors import UserError


def gain(points, reach=1.5, pictures=1000, **classes):
    value, reach = points / 100, reach / 100
    difference = Difference(candidate=0.8 + value, version=0.8, low=value - reach, high=value + reach)
    return Comparison(pictures=pictures, difference=difference, **classes)


NEW = {"added": ("new",)}


@pytest.mark.parametrize(
    ("baseline", "current", "passes", "words"),
    [
        (gain(2), gain(2), True, "shown better than version 1"),
        (gain(0), gain(0), True, "shown to be within 2 points of version 1"),
        (gain(-1), gain(0), False, "not shown to be within 2 points of version 1"),
        (gain(-1, reach=0.5), gain(0), True, "shown to be within 2 points of version 1"),
        (gain(1, reach=4), gain(1), False, "not shown to be within"),
        (gain(0), gain(-1), True, "not shown worse than version 2"),
        (gain(0), gain(-2), False, "is shown worse than version 2"),
        (gain(-1, **NEW), gain(-1, **NEW), True, "not shown worse than version 1"),
        (gain(-2, **NEW), gain(0, **NEW), False, "is shown worse than version 1"),
        (gain(9, lost=("old",)), gain(9, lost=("old",)), False, 'lost the class "old"'),
        (gain(-2, 9, 99), gain(0, 9, 99), True, "goes by the point estimate"),
        (gain(-3, 9, 99), gain(0, 9, 99), False, "goes by the point estimate"),
        (gain(0, 9, 100), gain(0, 9, 100), False, "not shown to be within"),
        (Comparison(pictures=0, difference=None), gain(0), False, "cannot be compared"),
    ],
)
def test_the_truth_table(baseline, current, passes, words):
    checks = list(check_versions({1: baseline, 2: current}, 2, [1], margin=0.02))
    assert (not any(check.stops for check in checks)) == passes
    assert words in " ".join(check.reason for check in checks if passes or check.stops)


def test_a_baseline_that_is_also_current_may_not_be_shown_better_even_within_the_margin():
    [check] = check_versions({1: gain(-1, reach=0.5)}, 1, [1], margin=0.02)
    assert check.stops


@pytest.mark.parametrize(
    ("comparisons", "expected"),
    [
        ({}, (9,)),
        ({1: gain(1)}, (1,)),
        ({1: gain(2)}, (9,)),
        ({1: gain(0, **NEW)}, (1, 9)),
        ({1: gain(0, **NEW), 4: gain(0)}, (1, 4)),
        ({1: gain(0, **NEW), 4: gain(2)}, (1, 9)),
        ({1: gain(2, **NEW), 4: gain(0)}, (9,)),
    ],
)
def test_the_baseline_moves_only_when_shown_better_and_added_classes_get_their_own(comparisons, expected):
    assert next_baselines(9, comparisons, list(comparisons)) == expected


def scores(not_finite=0, **classes):
    """Takes each class's hits and pictures. A miss is given to the next class."""
    truth = np.repeat(range(len(classes)), [size for _, size in classes.values()])
    missed = np.concatenate([np.arange(size) >= hits for hits, size in classes.values()])
    predicted = (truth + missed) % len(classes)
    confidence = 1.0 * (np.arange(len(truth)) >= not_finite)
    return measure(Answers(tuple(classes), truth, predicted[:, None], confidence[:, None]))


@pytest.mark.parametrize(
    ("measured", "floors", "stops"),
    [
        (scores(a=(40, 50), b=(40, 50)), {"min_balanced_accuracy": 0.8}, []),
        (scores(a=(40, 50), b=(39, 50)), {"min_balanced_accuracy": 0.8}, ["failed"]),
        (scores(a=(50, 50), b=(3, 5)), {"min_recall": 0.8}, []),
        (scores(a=(50, 50), b=(30, 50)), {"min_recall": 0.8}, ["failed"]),
        (scores(a=(50, 50), b=(30, 50)), {"min_recall": 0.8, "min_class_recall": {"b": 0.5}}, []),
        (scores(a=(15, 15), b=(15, 15)), {}, []),
        (scores(a=(15, 15), b=(14, 14)), {}, ["failed"]),
        (scores(not_finite=1, a=(50, 50), b=(50, 50)), {}, ["barred"]),
    ],
)
def test_floors(measured, floors, stops):
    assert [
        check.result for check in check_floors(measured, PromoteSettings(**floors)) if check.stops
    ] == stops


def test_an_extra_test_set_without_a_usable_picture_fails_its_floors():
    [check] = check_floors(Scores(pictures=0, not_finite=0), Floors(), "uploads")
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
