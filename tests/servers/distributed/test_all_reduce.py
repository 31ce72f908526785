import json
import re
import signal

import pytest

from imagepipeline_data.storage import Store
from tests.support.training import Trained, checkpoints_of

TWO = {"worker": {"instances": 1}}
GATED = {"metrics": ["training_hooks:gate"], "log_every_steps": 1}


def test_two_workers_end_with_the_weights_of_one_process_while_an_evaluator_scores(
    workshop, start, neighbour, tmp_path
):
    # The clip is tight enough to bind, so clipping each worker's own gradient would give other weights.
    settings = GATED | {"optimizer": {"name": "sgd", "momentum": 0.9, "clip_norm": 0.1}, "epochs": 1}
    tuning = {"epochs": 2, "learning_rate": 0.2}
    alone = workshop.train(**settings, fine_tune=tuning | {"batch_size": 16})
    run = workshop.prepare(
        **settings,
        fine_tune=tuning | {"batch_size": 8},
        batch_per_worker=True,
        checkpoints={"every_epochs": 1},
        job={"cluster": TWO | {"evaluator": {"instances": 1}}},
        store=Store.at(tmp_path),
    )
    launch = start(run, gate_call=alone.history["epochs"][1]["step"] * 2 + 3)
    launch.wait_for(lambda: "of fine_tune: loss" in launch.log)
    assert neighbour.tries(launch.ports()) == {"refused"}
    launch.open_gate()
    together = launch.result()

    assert "conv_1/kernel" in alone.changed()
    assert together.distance_to(alone) < 1e-5
    assert together.curve("validation_loss") == pytest.approx(alone.curve("validation_loss"), abs=1e-5)
    assert together.history["coverage"] == alone.history["coverage"]
    assert all(each["seen"] == 3 * each["train"] for each in together.history["coverage"])
    assert list(together.summary["devices"]) == ["chief-0", "worker-0"]

    pictures = sum(each["train"] + each["validation"] for each in together.history["coverage"])
    shares = [int(count) for count in re.findall(r"\[\w+-0\] Embedding: (\d+)", launch.log)]
    assert (
        max(shares)
        < pictures
        == json.loads((together.outcome.output / "summary.json").read_bytes())["embedded"]
    )

    scored = next(each for each in together.history["evaluator"] if each["phase"] == "fine_tune")
    assert scored["validation_loss"] == pytest.approx(together.curve("validation_loss")[1], abs=1e-5)


def test_ctrl_c_and_a_killed_worker_change_nothing_in_the_result(workshop, start):
    settings = GATED | {"augment": True, "epochs": 4, "job": {"cluster": TWO}}
    undisturbed = workshop.train("noisy", **settings)
    run = workshop.prepare("noisy", **settings, fresh_start=True, checkpoints={"every_epochs": 1})

    def saved_step():
        return checkpoints_of(run, "model").latest().progress.step

    launch = start(run, gate_call=2)
    launch.process.send_signal(signal.SIGINT)
    launch.wait_for(lambda: "Stopping after this step" in launch.log)
    launch.open_gate()
    assert launch.end() != 0
    assert saved_step() == 3, launch.log

    launch = start(run, gate_call=7)
    launch.members["worker-0"].kill()
    assert launch.end() == 1
    assert "worker-0" in launch.log.splitlines()[-1]
    last_epoch = undisturbed.curve("step")[0]
    assert saved_step() == last_epoch

    resumed = Trained.of(run)
    assert resumed.phase["resumed_at_step"] == last_epoch
    assert resumed.distance_to(undisturbed) == 0
    assert resumed.curve("loss") == undisturbed.curve("loss")


def test_a_stalled_peer_ends_the_attempt_instead_of_hanging_it(workshop, start):
    launch = start(workshop.prepare("plain", **GATED, stall_seconds=20, job={"cluster": TWO}), gate_call=2)
    assert launch.end() == 1
    assert "beyond train.stall_seconds" in launch.log.rpartition("Error: ")[2], launch.log
