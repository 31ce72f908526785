import numpy as np
import pytest

from imagepipeline.tasks.probe import FOLDS
from imagepipeline.tasks.single_label.out_of_fold import out_of_fold_odds


def out_of_fold(features, labels, classes, batch=64):
    def batches():
        for positions in np.array_split(np.arange(len(labels)), len(labels) // batch):
            yield positions, features[positions].astype(np.float32)

    others, odds = out_of_fold_odds(batches, labels, np.arange(len(labels)) // classes % FOLDS, classes)
    return others, odds[-1]


@pytest.mark.parametrize("width", [16, 1100])
def test_swapped_labels_get_the_highest_odds_and_their_true_class(width):
    random, truth = np.random.default_rng(0), np.arange(400) % 4
    features = 100 + 2 * random.normal(size=(4, width))[truth] + random.normal(size=(400, width))
    labels = np.where(np.arange(400) < 40, (truth + 1) % 4, truth)
    suggested, odds = out_of_fold(features, labels, 4)
    assert set(np.argsort(-odds)[:40]) == set(range(40))
    assert (suggested[:40] == truth[:40]).all()


def test_no_picture_vouches_for_itself():
    """With more features than pictures, a model that had seen a picture would agree with any label."""
    _, odds = out_of_fold(np.random.default_rng(0).normal(size=(200, 400)), np.arange(200) % 2, 2)
    assert 0.35 < (odds > 0).mean() < 0.65


def test_a_class_that_the_other_folds_lack_is_not_doubted():
    labels = np.arange(200) % 2
    labels[0] = 2
    _, odds = out_of_fold(np.random.default_rng(0).normal(size=(200, 4)), labels, 3)
    assert np.flatnonzero(np.isnan(odds)).tolist() == [0]
