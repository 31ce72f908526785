"""Settings that would waste a run, or misdate its model, are caught by the time it is frozen."""

import subprocess
from datetime import UTC, datetime

import pytest

from imagepipeline.artifacts.runs import Run
from imagepipeline.model.backbones import keras_hub_presets
from imagepipeline.spec import Job, load_job, parse_job
from imagepipeline.stages.ingest import ingest
from imagepipeline_data.errors import UserError
from tests.support import tiny


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return str(tiny.write_photos(tmp_path_factory.mktemp("photos"), numbers=range(3)))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.learning_rate=14"], r"^train.learning_rate: 14 is too high for adamw.* at most 1, .*0\.001"),
        (["train.fine_tune.learning_rate=34"], "^train.fine_tune.learning_rate: 34 is too high"),
        (["train.optimizer=sgd", "train.learning_rate=1e4"], "too high for sgd"),
        (["train.learning_rate=1e-40"], "^train.learning_rate: 1e-40 is too low"),
        (["train.epochs=2000000"], r"^train.epochs: 2,000,000 is too many.*\(From --set train.epochs\)"),
        (["train.batch_size=99999999"], "^train.batch_size: "),
        (["train.folds=500"], "^train.folds: 500 is too many. Give at most 100."),
        (["cluster.worker.instances=100000"], "^cluster.worker.instances: "),
    ],
)
def test_an_absurd_number_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        parse_job({"source": {"folder": "photos"}}, overrides)


def test_sgd_takes_the_high_rates_of_linear_probes():
    train = {"optimizer": "sgd", "learning_rate": 30}
    assert parse_job({"source": {"folder": "photos"}, "train": train}).train.learning_rate == 30


def test_a_run_that_was_frozen_with_an_absurd_number_opens_as_it_was(photos, store):
    job = Job.model_validate({"name": "old", "source": {"folder": photos}, "train": {"learning_rate": 14}})
    assert Run.open(ingest(job, store)[0].folder.uri).job.train.learning_rate == 14


@pytest.mark.parametrize(
    ("name", "hint"), [("resnet_81", "resnet18"), ("resnet_18_imagnet", "resnet_18_imagenet")]
)
def test_a_misspelt_backbone_stops_ingest(photos, store, name, hint):
    with pytest.raises(UserError, match=f'no backbone called "{name}". Did you mean "{hint}"'):
        ingest(load_job(photos, [f"model.backbone={name}"]), store)


def test_the_presets_that_ingest_knows_are_those_of_keras_hub():
    import keras_hub

    assert keras_hub_presets() >= keras_hub.models.Backbone.presets.keys()


def test_a_source_that_cannot_look_back_is_dated_today_and_says_so(photos, store):
    before = datetime.now(UTC)
    command = tiny.command("stage", "ingest", photos, "--as-of", "2024-06-01", "--store", store.root)
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    run = Run.open(done.stdout.split()[1])
    assert run.as_of >= before
    assert any("cannot look back to 2024-06-01" in note for note in run.notes)
