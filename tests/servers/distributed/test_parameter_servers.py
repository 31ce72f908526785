import signal

from tests.support.training import checkpoints_of

GATED = {"metrics": ["training_hooks:gate"], "log_every_steps": 1}


def cluster(strategy, workers, **more):
    return {
        "cluster": {"strategy": strategy, "worker": {"instances": workers}, "ps": {"instances": 1}} | more
    }


def test_asynchronous_workers_train_on_every_picture_though_one_is_killed(workshop, start, neighbour):
    run = workshop.prepare(
        "noisy", **GATED, epochs=4, checkpoints={"every_epochs": 4}, job=cluster("parameter_server", 2)
    )
    launch = start(run, gate_call=15)
    assert neighbour.tries(launch.ports()) == {"refused"}
    launch.members["worker-1"].kill()
    launch.open_gate()
    trained = launch.result()

    assert trained.phase["batch_size"] == 8
    assert trained.summary["validation"]["accuracy"] > 0.8
    assert {"conv_1/kernel", "norm/moving_mean"} <= trained.changed()
    assert all(each["seen"] == 4 * each["train"] for each in trained.history["coverage"])
    iterations = checkpoints_of(run, "model").latest().optimizer_state[0]
    assert abs(iterations - trained.phase["steps"]) <= 1, "the last two updates may land in either order"


def test_without_spares_synchronous_servers_match_one_process_and_checkpoint_on_ctrl_c(workshop, start):
    settings = GATED | {"optimizer": "sgd", "epochs": 1, "fine_tune": {"epochs": 2, "learning_rate": 0.2}}
    alone = workshop.train(**settings)
    run = workshop.prepare(**settings, job=cluster("sync_parameter_server", 2))
    launch = start(run, gate_call=alone.curve("step")[0] + 2)
    launch.process.send_signal(signal.SIGINT)
    launch.wait_for(lambda: "Stopping after this step" in launch.log)
    launch.open_gate()
    assert launch.end() != 0

    launch = start(run, gate_call=1)
    launch.open_gate()
    together = launch.result()
    assert together.phase["resumed_at_step"] == 2
    assert "conv_1/kernel" in alone.changed()
    assert together.distance_to(alone) < 1e-5


def test_hot_spares_cover_for_a_frozen_and_a_killed_worker(workshop, start):
    job = cluster("sync_parameter_server", 3, spares=2)
    launch = start(workshop.prepare("plain", **GATED, epochs=5, job=job), gate_call=3)
    launch.members["worker-0"].suspend()
    launch.members["worker-2"].kill()
    launch.open_gate()
    trained = launch.result()

    assert trained.phase["epochs"] == 5
    assert trained.summary["validation"]["accuracy"] > 0.8
    assert "worker-2 ended" in launch.log
