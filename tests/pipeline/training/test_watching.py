import re

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data
from tensorboard.util.tensor_util import make_ndarray

from imagepipeline.stages import run_stage
from tests.support import tiny


def session_start(events):
    content = events.SummaryMetadata(SESSION_START_INFO_TAG).plugin_data.content
    return parse_session_start_info_plugin_data(content)


def test_the_log_and_tensorboard_show_how_training_went(workshop, listening):
    lines = []
    with listening(lines.append):
        trained = workshop.train(tensorboard=True, log_every_steps=4, metrics=["f1"], warmup_steps=8)
    steps = [line for line in lines if line.startswith("Step ")]
    assert len(steps) == trained.phase["steps"] // 4
    assert re.fullmatch(
        r"Step 4 of \d+: loss \S+, accuracy \S+, f1 \S+, learning_rate 0.01, pictures_per_second \S+",
        steps[0],
    )
    header = next(at for at, line in enumerate(lines) if "val_loss" in line)
    row = dict(zip(lines[header].split(), lines[header + 1].split(), strict=False))
    assert float(row["val_f1"]) == pytest.approx(trained.curve("validation_f1")[0], abs=1e-3)

    events = EventAccumulator((trained.outcome.output / "tensorboard").path).Reload()

    def values(tag):
        return [make_ndarray(event.tensor_proto) for event in events.Tensors(tag)]

    assert values("head/validation_loss") == pytest.approx(trained.curve("validation_loss"))
    assert len(values("head_steps/learning_rate")) == len(steps)
    assert values("final/validation_f1") == pytest.approx([trained.summary["validation"]["f1"]])
    assert int(values("samples")[0][0]) == 4 * (tiny.SIZE + 2)
    assert re.search(rb"\nred \| \d+ \| ", values("head/validation_f1_by_class")[-1].item())
    assert session_start(events).hparams["train.learning_rate"].number_value == 0.02


def test_tensorboard_can_be_left_out(workshop):
    assert not (workshop.train(tensorboard=False).outcome.output / "tensorboard").exists()


def test_hparams_name_the_run_and_give_its_settings(workshop):
    trained = workshop.train(tensorboard=True, learning_rate=None, epochs=None, steps=9, optimizer="sgd")
    start = session_start(EventAccumulator((trained.outcome.output / "tensorboard").path).Reload())
    assert start.group_name == f"tiny/{trained.run.folder.name}"
    values = {name: value.ListFields()[0][1] for name, value in start.hparams.items()}
    expected = {
        "train.steps": 9,
        "train.optimizer.name": "sgd",
        "train.learning_rate": None,
        "pictures": 120,
    }
    assert {name: values.get(name) for name in expected} == expected


def test_each_fold_has_a_tensorboard_of_its_own(workshop):
    run = workshop.prepare(folds=2, tensorboard=True)
    events = EventAccumulator((run_stage(run, "fold", 1).output / "tensorboard").path).Reload()
    assert len(events.Tensors("head/validation_loss")) == 2 and events.Tensors("final/validation_accuracy")
    assert session_start(events).group_name.endswith("/fold-1")
