import pytest

from imagepipeline.spec import parse_job
from imagepipeline.training.plan import phases_of
from imagepipeline_data.errors import UserError


def job(cluster=None, **train):
    return parse_job({"name": "x", "source": {"synthetic": True}, "train": train, "cluster": cluster})


def phase(**train):
    return phases_of(job(**train), frozen_backbone=True)[-1]


@pytest.mark.parametrize(
    ("train", "cluster", "message"),
    [
        ({"optimizer": {"name": "sgd", "amsgrad": True}}, {}, "sgd has no amsgrad"),
        ({"optimizer": {"name": "sgd", "nesterov": True}}, {}, "without momentum"),
        ({"loss": "crosentropy"}, {}, 'Did you mean "crossentropy"'),
        ({"metrics": ["f2"]}, {}, '"f2" is neither a name'),
        ({"monitor": "f1"}, {}, "Add it to metrics"),
        ({"layers": ["a"], "freeze_layers": 0}, {}, "Keep one of them"),
        ({"epochs": 3, "min_epochs": 4}, {}, "min_epochs is 4 but epochs is only 3"),
        ({"fine_tune": {"steps": 3, "warmup_steps": 4}}, {}, "warmup_steps is 4 but steps is only 3"),
        ({"device": "cpu"}, {"chief": {"gpus": 1}}, "train.device is cpu"),
        ({"fine_tune": True}, {"worker": {"instances": 1, "gpus": 1}}, "Make them equal"),
        ({"fine_tune": {"batch_size": 2}}, {"worker": {"instances": 2}}, "too few for 3 processes"),
    ],
)
def test_what_cannot_work_is_refused_with_the_job(train, cluster, message):
    with pytest.raises(UserError, match=message):
        job(cluster, **train)


def test_fine_tuning_is_switched_by_true_and_false():
    assert [phase(fine_tune=switch).name for switch in (True, False)] == ["fine_tune", "head"]


@pytest.mark.parametrize(
    ("train", "frozen", "names"),
    [
        ({}, True, ["head"]),
        ({}, False, ["model"]),
        ({"augment": {"flip": True}}, True, ["model"]),
        ({"input": "a:b"}, True, ["model"]),
        ({"step": "a:b"}, True, ["model"]),
        ({"freeze_layers": 0}, True, ["model"]),
        ({"layers": ["a"]}, True, ["model"]),
        ({"augment": True, "layers": ["a"], "fine_tune": True}, True, ["head", "fine_tune"]),
        ({"fine_tune": True}, False, ["model", "fine_tune"]),
    ],
)
def test_features_are_used_unless_something_needs_pictures(train, frozen, names):
    assert [each.name for each in phases_of(job(**train), frozen_backbone=frozen)] == names


@pytest.mark.parametrize(
    ("train", "steps"),
    [
        ({}, 300),
        ({"epochs": 2}, 20),
        ({"steps": 1000}, 1000),
        ({"epochs": 2, "steps": 15}, 15),
        ({"epochs": 2, "steps": 25}, 20),
        ({"min_epochs": 40}, 400),
        ({"min_steps": 500}, 500),
    ],
)
def test_the_first_maximum_ends_a_phase(train, steps):
    assert phase(**train).total_steps(steps_per_epoch=10) == steps


def test_the_rate_warms_up_and_then_follows_its_schedule():
    cosine, constant = (
        phase(learning_rate=1, warmup_steps=4, schedule=name) for name in ("cosine", "constant")
    )
    assert [cosine.rate(step, 104) for step in (0, 1, 3, 4, 54)] == pytest.approx([0.25, 0.5, 1, 1, 0.5])
    assert 0 < cosine.rate(103, 104) < 0.001
    assert [constant.rate(step, 104) for step in (0, 4, 103)] == [0.25, 1, 1]


@pytest.mark.parametrize(
    ("strategy", "shared", "each"),
    [("all_reduce", 12, 48), ("sync_parameter_server", 12, 36), ("parameter_server", 4, 12)],
)
def test_a_batch_size_is_global_or_per_worker(strategy, shared, each):
    cluster = {
        "strategy": strategy,
        "worker": {"instances": 3},
        "ps": {"instances": int("server" in strategy)},
    }
    jobs = [job(cluster, batch_size=12, batch_per_worker=switch) for switch in (False, True)]
    assert [phases_of(one, frozen_backbone=False)[0].batch_size for one in jobs] == [shared, each]
