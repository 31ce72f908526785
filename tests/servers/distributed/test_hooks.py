import pytest

from imagepipeline_data.storage import Store

SETTINGS = {
    "loss": "training_hooks:always_the_first_class",
    "input": "training_hooks:swap_red_and_blue",
    "step": "training_hooks:only_biases",
    "optimizer": "sgd",
    "augment": True,
    "epochs": 1,
}


@pytest.mark.parametrize(
    "cluster",
    [
        {"worker": {"instances": 1}},
        {"strategy": "sync_parameter_server", "worker": {"instances": 1}, "ps": {"instances": 1}},
    ],
    ids=["all_reduce", "sync_parameter_server"],
)
def test_hooks_and_augmentation_do_distributed_what_they_do_alone(workshop, cluster, tmp_path):
    together = workshop.train("plain", **SETTINGS, job={"cluster": cluster}, store=Store.at(tmp_path))
    assert together.changed() == {"conv_1/bias", "conv_2/bias", "dense/bias"}
    assert together.distance_to(workshop.train("plain", **SETTINGS)) < 1e-5
