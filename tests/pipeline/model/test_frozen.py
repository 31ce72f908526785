"""What may be frozen: weights that something has loaded, behind a scaling that somebody has chosen."""

from contextlib import nullcontext

import keras
import pytest
from keras import layers

import imagepipeline
from imagepipeline.model.unready import check_frozen
from imagepipeline.spec.train import TrainSettings
from imagepipeline.training.freezing import frozen_flags
from imagepipeline_data.errors import UserError
from tests.support import tiny

FACTORY = """
import keras
from keras import layers

def build(shape, classes, params):
    conv = layers.Conv2D(4, 3, name="conv", trainable=False)
    model = keras.Sequential([keras.Input(shape), conv, layers.Flatten(), layers.Dense(classes)])
    if params["loads"]:
        conv.kernel.assign(keras.random.normal(conv.kernel.shape))
    return model
"""


def model(*, frozen=True, scaling=lambda pixels: pixels / 255, conv="conv", norm="norm"):
    pixels = keras.Input((8, 8, 3))
    features = layers.Conv2D(4, 3, name=conv, trainable=not frozen)(scaling(pixels))
    features = layers.BatchNormalization(name=norm, trainable=not frozen)(features)
    return keras.Model(pixels, layers.Dense(3, name="dense")(layers.GlobalAveragePooling2D()(features)))


def check(exported, refusal, **train):
    with pytest.raises(UserError, match=refusal) if refusal else nullcontext():
        frozen = frozen_flags(exported.network, TrainSettings(**train))
        check_frozen(exported.network, frozen, exported.folder)


def test_a_run_on_a_random_frozen_backbone_is_refused(tmp_path, store):
    tiny.write_photos(tmp_path / "photos", numbers=range(12))
    (tmp_path / "model.json").write_text(model().to_json())
    with pytest.raises(UserError, match=r"nothing has loaded.* in conv\. Load them with model\.warm_start"):
        imagepipeline.run(tmp_path / "photos", [f"model.json={tmp_path}/model.json"], store=store.root.uri)


@pytest.mark.parametrize(
    ("frozen", "train", "refusal"),
    [
        (False, {}, None),
        (False, {"layers": ["dense"]}, "in conv"),
        (False, {"freeze_layers": 1}, "in conv"),
        (True, {"fine_tune": True}, "in conv"),
        (True, {"layers": ["*"]}, None),
    ],
)
def test_random_weights_must_train_in_every_phase(frozen, train, refusal, export, as_json):
    check(export(as_json(model(frozen=frozen))), refusal, **train)


@pytest.mark.parametrize(
    ("names", "refusal"), [({}, None), ({"conv": "other"}, "in conv"), ({"norm": "other"}, "in norm")]
)
def test_a_warm_start_must_load_all_that_is_frozen(names, refusal, export, as_json, tmp_path):
    model(**names).save(tmp_path / "old.keras")
    check(export(as_json(model(), warm_start="old.keras")), refusal)


@pytest.mark.parametrize(
    ("settings", "loads", "refusal"),
    [({"scale": 1}, True, None), ({"scale": 1}, False, "in conv"), ({}, True, "Set model.scale")],
)
def test_a_factory_may_freeze_what_it_loads_given_a_scale(settings, loads, refusal, export, tmp_path):
    (tmp_path / "loading.py").write_text(FACTORY)
    sections = {"code": ["loading.py"], "image": {"size": 8}, "params": {"loads": loads}}
    check(export({"factory": "loading:build", **settings}, **sections), refusal)
