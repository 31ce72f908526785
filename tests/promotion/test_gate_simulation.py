import numpy as np
import pytest

from benchmarks.gate import ACCURACY, drifting, independent, promotion_rate, weekly


@pytest.mark.parametrize("successor", [independent, drifting])
def test_simulated_models_have_the_stated_gain_and_differ_on_a_tenth(successor):
    random = np.random.default_rng(0)
    version = successor(random, random.random(200_000) < ACCURACY, ACCURACY, 0)
    candidate = successor(random, version, ACCURACY, -0.02)
    assert candidate.mean() - version.mean() == pytest.approx(-0.02, abs=0.002)
    assert (candidate != version).mean() == pytest.approx(0.1, abs=0.002)


def test_with_the_same_classes_two_points_worse_rarely_passes_and_three_better_nearly_always():
    assert promotion_rate(-0.02, 1000, trials=1000) < 0.05
    assert promotion_rate(0.03, 1000, trials=1000) > 0.9


def test_with_a_class_added_an_equal_model_nearly_always_passes_and_four_points_worse_rarely():
    assert promotion_rate(0, 1000, class_added=True, trials=1000) > 0.9
    assert promotion_rate(-0.04, 1000, class_added=True, trials=1000) < 0.05


@pytest.mark.parametrize("successor", [independent, drifting])
def test_small_losses_do_not_add_up_over_200_weeks(successor):
    lost, _ = weekly(-0.005, 1000, successor, trials=8)
    assert lost < 0.03


def test_equal_models_that_differ_on_a_tenth_are_promoted_in_most_of_200_weeks():
    _, share = weekly(0, 1000, independent, trials=8)
    assert share > 0.5


def test_an_equal_model_passes_about_half_of_the_time_or_more_at_any_size():
    rates = [promotion_rate(0, pictures, trials=500) for pictures in (99, 100, 200, 500, 1000)]
    assert min(rates) > 0.45
    assert abs(rates[0] - rates[1]) < 0.1
