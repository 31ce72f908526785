import csv
import os
import signal

import numpy as np
import pytest

from imagepipeline.artifacts.classifier import TRAINED_ON
from imagepipeline.artifacts.runs import Work
from imagepipeline.stages import run_stage
from imagepipeline.training import readers
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.documents import read_table
from tests.support import tiny
from tests.support.training import Trained, checkpoints_of

HEAD = {"dense/kernel", "dense/bias"}
DOUBT = {"metrics": ["training_hooks:doubt"], "monitor": "training_hooks:doubt"}


def guess(trained, colour):
    picture = np.asarray(tiny.picture(colour, 999, (tiny.SIZE, tiny.SIZE)), "float32")
    return trained.classifier.classes[np.argmax(trained.model()(picture[None]))]


def test_the_head_trains_on_features_that_are_embedded_once(workshop, store):
    trained = workshop.train(store=store, epochs=4)
    known = [trained.dataset.split(name, ["sha1"])["sha1"].to_pylist() for name in ("train", "validation")]
    assert trained.outcome.work.embedded == len(known[0]) + len(known[1])
    assert set(read_table(trained.outcome.output / TRAINED_ON)["sha1"].to_pylist()) == {*known[0], *known[1]}
    assert trained.curve("phase") == ["head"] * 4
    assert trained.phase["steps"] == 4 * np.ceil(len(known[0]) / 16)
    assert trained.changed() == HEAD
    assert [guess(trained, colour) for colour in ("red", "green", "blue")] == ["red", "green", "blue"]
    assert trained.classifier.backbone_key and trained.classifier.temperature != 1
    assert trained.summary["devices"]["chief-0"]["device"] in ("cpu", "gpu")
    assert len(checkpoints_of(trained.run, "head").names()) == 1

    again = workshop.train(store=store, epochs=4)
    assert (again.outcome.output, again.outcome.work) == (trained.outcome.output, Work())
    slower = workshop.train(store=store, epochs=4, learning_rate=0.002)
    assert slower.outcome.work == Work()
    assert slower.curve("loss")[-1] > trained.curve("loss")[-1] + 0.2


def test_features_stream_when_they_do_not_fit_in_memory(workshop, monkeypatch):
    monkeypatch.setattr(readers, "WINDOW_BYTES", 32 * 8 * 4)
    read, sizes = readers.FeatureReader.read, []
    monkeypatch.setattr(
        readers.FeatureReader, "read", lambda self, rows: sizes.append(len(rows)) or read(self, rows)
    )
    trained = workshop.train(epochs=5)
    assert max(sizes) == 32
    assert trained.summary["validation"]["accuracy"] > 0.9


def test_fine_tuning_follows_the_head_and_leaves_batch_norm_alone(workshop):
    trained = workshop.train(fine_tune={"epochs": 1, "learning_rate": 0.01}, freeze_layers=1)
    assert trained.curve("phase") == ["head", "head", "fine_tune"]
    assert trained.curve("loss")[2] < trained.curve("loss")[1]
    assert trained.changed() == HEAD | {"conv_2/kernel", "conv_2/bias"}
    assert trained.classifier.backbone_key is None
    rows = [
        line.split() for line in (trained.outcome.output / "layers.txt").read_bytes().decode().splitlines()
    ]
    assert [(row[1], row[-1]) for row in rows[1:]] == [
        ("conv_1", "no"),
        ("norm", "no"),
        ("conv_2", "yes"),
        ("dense", "yes"),
    ]


def test_fine_tuning_that_worsens_the_monitored_score_is_undone(workshop):
    trained = workshop.train(keep="best", fine_tune={"epochs": 1, "learning_rate": 0.01}, **DOUBT)
    assert trained.phase["kept_epoch"] == 0
    assert trained.changed() == HEAD
    assert trained.classifier.backbone_key


def test_a_misspelt_layer_or_hook_stops_the_stage_before_it_embeds(workshop, store):
    with pytest.raises(UserError, match='Did you mean "conv_2"'):
        workshop.train(store=store, fine_tune=True, layers=["conf_2"])
    with pytest.raises(UserError, match=r'train\.step names "training_hooks:absent"'):
        workshop.train(store=store, fine_tune=True, step="training_hooks:absent")
    assert not (store / "cache/features").exists()


def test_early_stopping_keeps_the_best_epoch(workshop):
    settings = DOUBT | {"keep": "best", "schedule": "constant"}
    stopped = workshop.train(**settings, epochs=20, patience=2)
    assert (stopped.phase["epochs"], stopped.phase["kept_epoch"], stopped.phase["stopped_early"]) == (
        3,
        1,
        True,
    )
    assert stopped.distance_to(workshop.train(**settings, epochs=1)) == 0


def test_early_stopping_waits_for_the_minimums(workshop):
    by_epochs = workshop.train(**DOUBT, epochs=20, patience=1, min_epochs=4)
    by_steps = workshop.train(**DOUBT, epochs=20, patience=1, min_steps=by_epochs.phase["steps"] + 1)
    assert (by_epochs.phase["epochs"], by_steps.phase["epochs"]) == (4, 5)


def test_steps_and_validation_steps_limit_the_work_and_coverage_tells(workshop, listening):
    lines = []
    with listening(lines.append):
        trained = workshop.train(
            steps=1,
            batch_size=2,
            validation={"steps": 2, "batch_size": 3},
            metrics=["training_hooks:pictures"],
        )
    assert trained.curve("validation_training_hooks:pictures") == [6]
    assert sum(each["seen"] for each in trained.history["coverage"]) <= 2
    unseen = ", ".join(each["class"] for each in trained.history["coverage"] if not each["seen"])
    assert f"No picture of these classes was trained on: {unseen}" in lines


def test_checkpoints_come_by_epoch_or_by_time_and_the_last_are_kept(workshop):
    by_epoch = workshop.train(epochs=7, checkpoints={"every_epochs": 2, "keep": 2})
    steps = by_epoch.curve("step")
    assert [int(name[:9]) for name in checkpoints_of(by_epoch.run, "head").names()] == [steps[5], steps[6]]
    by_time = workshop.train(steps=4, checkpoints={"every_seconds": 1e-9, "keep": 4})
    assert [int(name[:9]) for name in checkpoints_of(by_time.run, "head").names()] == [2, 3, 4, 4]


def test_ctrl_c_saves_a_checkpoint_from_which_training_ends_as_if_undisturbed(workshop, listening):
    settings = {"augment": True, "keep": "best", "log_every_steps": 1}
    undisturbed = workshop.train("noisy", **settings)
    run = workshop.prepare("noisy", **settings, fresh_start=True)

    def press(line):
        if line.startswith("Step 7 "):
            os.kill(os.getpid(), signal.SIGINT)

    with listening(press), pytest.raises(KeyboardInterrupt):
        run_stage(run, "train")
    resumed = Trained.of(run)
    assert resumed.outcome.output != undisturbed.outcome.output
    assert resumed.phase["resumed_at_step"] == 8
    assert "norm/moving_mean" in resumed.changed()
    assert resumed.distance_to(undisturbed) == 0
    assert resumed.curve("loss") == undisturbed.curve("loss")


def test_augmentation_and_the_seed_change_what_is_learnt(workshop):
    usual = workshop.train()
    assert workshop.train(seed=1).curve("loss") != usual.curve("loss")
    on_pictures = workshop.train(layers=["dense"])
    assert on_pictures.curve("loss") == pytest.approx(usual.curve("loss"), abs=1e-4)
    augmented = workshop.train(augment={"colour": 0.5})
    assert augmented.curve("loss") != pytest.approx(usual.curve("loss"), abs=1e-3)
    assert augmented.classifier.backbone_key == usual.classifier.backbone_key


def test_hooks_replace_the_loss_the_input_and_the_step(workshop):
    stubborn = workshop.train(loss="training_hooks:always_the_first_class", learning_rate=0.2)
    assert guess(stubborn, "red") == stubborn.classifier.classes[0] != "red"
    assert guess(workshop.train("plain", input="training_hooks:swap_red_and_blue"), "red") == "blue"
    biased = workshop.train("plain", step="training_hooks:only_biases", optimizer="sgd")
    assert biased.changed() == {"conv_1/bias", "conv_2/bias", "dense/bias"}


def test_weights_and_balancing_decide_a_contested_picture(workshop):
    """Of the red pictures, a third are labelled rare and the others common, like all green and blue ones."""
    with (workshop.folder / "contested.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["path", "label", "boost"])
        for at, path in enumerate(sorted(workshop.photos.glob("*/*"))):
            is_rare = path.parent.name == "red" and at % 3 == 0
            key = path.relative_to(workshop.folder)  # Keys order the batches, and must not vary.
            rows.writerow([key, "rare" if is_rare else "common", 10 if is_rare else 1])

    def red_is(balance, **columns):
        source = {"manifest": {"path": str(workshop.folder / "contested.csv"), "columns": columns}}
        job = {"name": "contested", "source": source}
        return guess(workshop.train(job=job, epochs=24, learning_rate=0.1, balance_classes=balance), "red")

    assert [red_is(False), red_is(True), red_is(False, weight="boost")] == ["common", "rare", "rare"]


def test_mixed_precision_trains_alike_and_publishes_float32(workshop):
    exact, mixed = (workshop.train("plain", mixed_precision=switch) for switch in (False, True))
    assert mixed.summary["mixed_precision"]
    assert 0 < abs(mixed.curve("loss")[-1] - exact.curve("loss")[-1]) < 0.01
    assert "float16" not in mixed.model().to_json()


def test_a_loss_that_blows_up_names_the_learning_rate(workshop):
    with pytest.raises(UserError, match=r"Lower train\.learning_rate from 100"):
        workshop.train(optimizer={"name": "sgd", "weight_decay": 1e36}, learning_rate=100)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "gpu"}, "train.device is gpu, but chief-0 sees no GPU"),
        ({"job": {"cluster": {"chief": {"gpus": 2}}}}, "cluster.chief.gpus is 2, but chief-0 sees no GPU"),
    ],
)
def test_a_process_that_was_promised_a_gpu_and_has_none_fails_at_once(
    workshop, monkeypatch, settings, message
):
    monkeypatch.setattr(
        "tensorflow.config.get_visible_devices", lambda kind: []
    )  # On a machine that has one.
    with pytest.raises(UserError, match=message):
        workshop.train(**settings, fresh_start=True)


def test_threads_and_device_take_effect_though_tensorflow_already_runs_here(workshop):
    trained = workshop.train(threads={"intra_op": 1, "inter_op": 3}, device="cpu")
    threads = {"intra_op": 1, "inter_op": 3}
    assert trained.summary["devices"] == {"chief-0": {"device": "cpu", "gpus": [], "threads": threads}}
    assert trained.distance_to(workshop.train()) < 1e-6
