"""What people who come from a hand-written training loop expect to find."""

import keras
import pytest

from imagepipeline.spec import parse_job
from imagepipeline.spec.train import OPTIMIZERS, OptimizerSettings
from imagepipeline.stages import result_of
from imagepipeline.training.step import optimizer_class
from imagepipeline_data.errors import UserError


def test_epochs_and_stages_say_how_long_they_took(workshop, listening):
    lines = []
    with listening(lines.append):
        trained = workshop.train(seed=20)
    assert all(each > 0 for each in trained.curve("seconds"))
    assert trained.phase["seconds"] == sum(trained.curve("seconds"))
    assert f"Trained 2 epochs in {trained.phase['seconds']:.1f} s, and kept epoch 2" in lines
    assert not any("val_loss" in line for line in lines)
    seconds = result_of(trained.run, *map(trained.run.result, ("ingest", "export", "train")))["seconds"]
    assert (
        list(seconds) == ["ingest", "export", "train", "total"]
        and seconds["train"] > trained.phase["seconds"]
    )
    assert seconds.pop("total") == pytest.approx(sum(seconds.values()))


def test_params_reach_factories_and_hooks_and_are_part_of_their_keys(workshop):
    def trained(**params):
        return workshop.train(
            "of_chosen_width", job={"params": params}, metrics=["training_hooks:chosen_number"]
        )

    for width, number in ((3, 0.25), (5, 0.25), (5, 0.75)):
        found = trained(width=width, nested={"number": number})
        assert found.run.result("export").summary["model"]["feature_width"] == width
        assert found.summary["validation"]["training_hooks:chosen_number"] == number


def test_params_are_set_by_dotted_keys_and_keep_their_types():
    job = {"name": "x", "source": {"synthetic": True}, "params": {"a": {"b": 1, "c": "text"}}}
    assert parse_job(job, ["params.a.b=1e-3", "params.d=[1, true]"]).params == {
        "a": {"b": 0.001, "c": "text"},
        "d": [1, True],
    }


def test_every_optimizer_of_keras_has_a_name_and_takes_the_arguments_that_we_allow():
    wrappers = {"Optimizer", "LossScaleOptimizer", "MultiOptimizer"}
    classes = {
        name
        for name, each in vars(keras.optimizers).items()
        if keras.Optimizer in getattr(each, "__mro__", ())
    }
    assert classes - wrappers == {name for name, _ in OPTIMIZERS.values()}
    for name, arguments in OPTIMIZERS.values():
        assert arguments <= optimizer_class(OptimizerSettings(name=name))().get_config().keys()


def test_an_optimizer_s_own_arguments_count_and_wrong_ones_are_named(workshop):
    stiff = workshop.train(optimizer={"name": "Ftrl", "other": {"l1_regularization_strength": 1e9}})
    assert not stiff.model().get_layer("head").get_weights()[0].any()
    with pytest.raises(UserError, match=r"train.optimizer: .*speed"):
        workshop.train(optimizer={"name": "lion", "other": {"speed": 2}})


def test_a_shorter_training_in_the_store_does_not_change_a_longer_one(workshop):
    _, longer, fresh = (
        workshop.train(seed=21, **each) for each in ({"epochs": 1}, {}, {"fresh_start": True})
    )
    assert longer.classifier.weights == fresh.classifier.weights


def test_deterministic_kernels_are_switched_on_in_a_process_that_names_itself(workshop, capfd):
    metric = "training_hooks:is_deterministic"
    assert workshop.train(metrics=[metric]).summary["validation"][metric] == 0
    assert workshop.train(metrics=[metric], deterministic=True).summary["validation"][metric] == 1
    assert " [chief-0] Trained 2 epochs" in capfd.readouterr().err
