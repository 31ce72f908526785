"""A key that changes retrains every model that users have, and lifts the bars of their rollbacks."""

import typing

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pydantic import BaseModel

from imagepipeline.artifacts import keyed
from imagepipeline.artifacts.caches import prediction_cache
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.artifacts.evaluations import evaluation_folder
from imagepipeline.artifacts.exports import export_key
from imagepipeline.artifacts.runs import StageResult
from imagepipeline.spec import parse_job
from imagepipeline.spec.model import ModelSettings
from imagepipeline.spec.promote import PromoteSettings
from imagepipeline.spec.train import TrainSettings
from imagepipeline.stages import run_stage
from imagepipeline.stages.ingest import ingest
from imagepipeline.training.plan import training_keys
from imagepipeline_data.keys import key_of


def write_bitmaps(folder):
    """No compressor has a say in their bytes."""
    random = np.random.RandomState(0)
    for number in range(40):
        (
            file := folder
            / ("train", "train", "validation", "test")[number // 10]
            / "ab"[number % 2]
            / f"{number}.bmp"
        ).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.randint(0, 256, (8, 8, 3), "uint8")).save(file)


def test_the_default_job_keeps_its_keys(store, tmp_path):
    write_bitmaps(tmp_path / "pets")
    run, _ = ingest(parse_job({"name": "pets", "source": {"folder": str(tmp_path / "pets")}}), store)
    dataset = run_stage(run, "preprocess").output
    export = store / f"exports/{export_key(run.job, run.job.image, 2, None)}"
    summary = {"backbone": "dinov2-small", "backbone_key": "b" * 24, "feature_width": 768, "parameters": 1}
    run.record("export", StageResult(store.build(export, lambda _: summary).folder))
    keys = training_keys(run)
    classifier = Classifier(store.root, keys.output(), ("a", "b"), run.job.image, 1.5, None, "w", None, True)

    assert {
        "pictures": run.job.image.key,
        "dataset": dataset.name,
        "export": export.name,
        "inputs": keys.inputs,
        "training": keys.output(),
        "predictions": prediction_cache(store, classifier).folder.name,
        "evaluation": evaluation_folder(run, classifier, [], pa.table({})).name,
        "gate": key_of(keyed.listed(run.job.promote, keyed.PROMOTE)),
    } == {
        "pictures": "dc433827a0b9105557c19dd5",
        "dataset": "9abee402c55cadc6c3fa944e",
        "export": "77321341abeb068483011df9",
        "inputs": "ac3d8f76d76588f3420e9144",  # A rollback bars this one. It is as in format 2.
        "training": "523df1c6a936098220c1b86f",
        "predictions": "301163030b24d031f74993f5",
        "evaluation": "c081e9cfb5d13547422eb2ba",
        "gate": "b0a204fede267ededcc17432",
    }


def settings_of(section, prefix=""):
    for name, field in section.model_fields.items():
        kinds = (field.annotation, *typing.get_args(field.annotation))
        inner = [each for each in kinds if isinstance(each, type) and issubclass(each, BaseModel)]
        yield from settings_of(inner[0], f"{prefix}{name}.") if inner else [prefix + name]


def is_listed(setting, fields):
    name, _, rest = setting.partition(".")
    inner = fields.get("__all__", fields).get(name)
    return inner is True or (inner is not None and is_listed(rest, inner))


@pytest.mark.parametrize(
    ("section", "fields", "left_out"),
    [
        (ModelSettings, keyed.MODEL, "backbone json_file weights warm_start precision"),
        (
            TrainSettings,
            keyed.TRAIN,
            "checkpoints folds fresh_start log_every_steps stall_seconds tensorboard threads",
        ),
        (PromoteSettings, keyed.PROMOTE, "alert_after mlflow override"),
    ],
)
def test_each_setting_is_hashed_or_was_left_out_on_purpose(section, fields, left_out):
    unlisted = {each.partition(".")[0] for each in settings_of(section) if not is_listed(each, fields)}
    assert unlisted == set(left_out.split())
