import pytest

from imagepipeline_data.errors import UserError
from tests.support import collages
from tests.support.training import Workshop

SCORED = {"metrics": ["f1", "average_precision", "balanced_accuracy", "binary_accuracy"]}


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    labels = collages.write_collages(folder / "collages", range(240))
    # Nobody has said whether most of the red pictures are red.
    told = {
        file: ["?red" if name == "red" and at % 5 else name for name in names]
        for at, (file, names) in enumerate(labels.items())
    }
    source = {"manifest": str(collages.write_manifest(folder / "labels.csv", told))}
    return Workshop(folder, task="multi_label", source=source)


def test_a_head_is_solved_without_learning_from_unknown_cells(workshop):
    unsaid = {"epochs": None, "batch_size": 64, "learning_rate": None, "keep": "best"}
    trained = workshop.train("under_our_head", **unsaid, **SCORED, tensorboard=True)
    assert trained.phase["penalty"] and trained.summary["validation"]["f1"] > 0.85
    counts = {each["class"]: each["train"] for each in trained.history["coverage"]}
    assert counts["red"] < counts["blue"] / 3


def test_fine_tuning_changes_the_backbone(workshop):
    trained = workshop.train(**SCORED, fine_tune={"epochs": 6, "learning_rate": 0.02}, log_every_steps=5)
    assert "conv_1/kernel" in trained.changed() and trained.summary["validation"]["average_precision"] > 0.95


def test_a_loss_of_the_users_gets_a_flag_for_each_label_of_a_model_that_ends_in_sigmoids(workshop):
    trained = workshop.train("with_sigmoids", **SCORED, epochs=5, loss="training_hooks:the_opposite_labels")
    assert trained.curve("validation_binary_accuracy")[-1] < 0.2


def test_a_loss_for_each_picture_is_refused(workshop):
    with pytest.raises(UserError, match="one loss for each picture and each label"):
        workshop.train(loss="training_hooks:mean_of_the_labels")
