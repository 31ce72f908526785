import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from imagepipeline.tasks.single_label.learning import Softmax
from imagepipeline.training import readers
from imagepipeline.training.regression import Block, Damping, Linear, choose_penalty, fit

UNSET = {"epochs": None, "batch_size": 64, "learning_rate": None, "keep": "best"}


def problem(**options):
    features, labels = make_classification(600, 60, n_informative=8, n_classes=3, random_state=0, **options)
    return Block(features.astype("float32"), labels, np.linspace(0.5, 1.5, 600, dtype="float32"))


def test_the_fit_in_blocks_is_scikit_learns():
    whole = problem()
    ours = fit(
        Softmax(),
        lambda: map(whole.take, np.array_split(np.arange(600), 7)),
        Linear.zeros(60, 3),
        4,
        1e-9,
    )
    theirs = LogisticRegression(C=1 / 4, tol=1e-8, max_iter=1000).fit(*whole)
    assert ours.logits(whole.features) == pytest.approx(theirs.decision_function(whole.features), abs=0.02)


def test_damping_saves_passes_and_leaves_a_linear_model_of_the_plain_features():
    plain = problem(n_redundant=40)
    damped = Damping.of(plain.features)
    passes, damped_passes = [], []
    fit(Softmax(), lambda: [plain], Linear.zeros(60, 3), 10, after_step=passes.append)
    block = plain._replace(features=damped(plain.features))
    model = fit(Softmax(), lambda: [block], Linear.zeros(60, 3), 10, after_step=damped_passes.append)
    assert len(damped_passes) < len(passes)
    logits = damped.folded_into(model).logits(plain.features)
    assert logits == pytest.approx(model.logits(block.features), abs=1e-4)


@pytest.mark.parametrize("shape", [(1, 5), (3, 100), (100, 3)])
def test_features_that_never_vary_are_not_damped(shape):
    features = np.ones(shape, "float32")
    assert Damping.of(features * 0)(features) == pytest.approx(features)


def test_noisy_labels_get_a_stronger_penalty():
    folds = np.arange(600) % 5
    clean, noisy = (
        choose_penalty(Softmax(), problem(flip_y=share, class_sep=3), folds, 3) for share in (0, 0.6)
    )
    assert noisy >= 10 * clean


def test_a_slow_solve_logs_each_fit_and_its_passes(workshop, monkeypatch, caplog):
    monkeypatch.setattr("imagepipeline_data.progress.LOG_INTERVAL_SECONDS", 0)
    with caplog.at_level("INFO", "imagepipeline_data"):
        workshop.train("under_our_head", **UNSET)
    for fit_of in ("choosing the head's penalty", "the head without fold 1 of 5", "solving the head"):
        assert f"{fit_of}: pass 2, loss " in caplog.text


def test_the_default_head_is_solved_alike_in_one_window_and_in_many(workshop, monkeypatch):
    whole = workshop.train("under_our_head", **UNSET)
    assert whole.phase["penalty"] > 0 and whole.summary["validation"]["accuracy"] == 1
    assert whole.curve("loss")[-1] < whole.curve("loss")[0]
    monkeypatch.setattr(readers, "WINDOW_BYTES", 1024)
    streamed = workshop.train("under_our_head", **UNSET, fresh_start=True)
    assert streamed.outcome.output != whole.outcome.output and streamed.distance_to(whole) < 0.01


def test_a_job_that_says_how_to_train_takes_steps(workshop):
    stepped = workshop.train("under_our_head", **UNSET | {"epochs": 2})
    assert "penalty" not in stepped.phase and stepped.phase["steps"] == 4


def test_fine_tuning_starts_from_the_solved_head(workshop):
    tuned = workshop.train("under_our_head", **UNSET, fine_tune={"epochs": 1, "learning_rate": 1e-9})
    assert "penalty" in tuned.summary["phases"][0]
    solved, first = tuned.curve("validation_loss")[-2:]
    assert first == pytest.approx(solved, rel=0.01)
