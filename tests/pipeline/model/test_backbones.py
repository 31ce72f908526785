import json
from pathlib import Path

import huggingface_hub
import keras
import keras_hub
import numpy as np
import pytest

import imagepipeline
from imagepipeline.artifacts.classifier import Classifier
from imagepipeline.model.backbones import APPLICATIONS, KerasApplication, Preset, backbone_named
from imagepipeline.model.network import load_model, save_classifier
from imagepipeline.model.scaling import scaling_of_function
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.images.recipe import Recipe
from tests.support import tiny
from tests.support.damage import WAYS, damage

PIXELS = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype("float32")
SMALL = {"size": 32}


def unplugged(*_, **__):
    raise ConnectionError("no route to host")


def scaled_by(backbone, pixels):
    return backbone.get_layer("pixel_scaling")(pixels).numpy()


@pytest.fixture
def preset(tmp_path):
    """A very small DINOv2 in a folder, made for 56 px. Returns the `model` section that uses it."""
    keras_hub.models.DINOV2Backbone(
        8, 1, 8, 2, 16, image_shape=(56, 56, 3), position_embedding_shape=(56, 56)
    ).save_to_preset(tmp_path / "preset")
    converter = keras_hub.layers.ImageConverter(scale=[0.1, 0.2, 0.3], offset=[-1, -2, -3])
    converter.save_to_preset(tmp_path / "preset")
    return {"backbone": "dinov2-small", "weights": "preset"}


def test_names_are_forgiving_where_they_are_not_ambiguous():
    assert backbone_named("MobileNet_V2") == backbone_named("mobilenetv2") == KerasApplication("MobileNetV2")
    assert backbone_named("resnet-50") == backbone_named("hf://timm/resnet50.a1_in1k")
    assert backbone_named("ResNet50") == KerasApplication("ResNet50")
    assert backbone_named("densenet_121_imagenet") == Preset("densenet_121_imagenet")


def test_every_network_in_keras_applications_has_a_name():
    assert set(APPLICATIONS) == {name for name in dir(keras.applications) if name[0].isupper()}


@pytest.mark.parametrize(
    ("model", "image", "message"),
    [
        ({"backbone": "resnet81"}, {}, 'no backbone called "resnet81". Did you mean "resnet18"'),
        ({"backbone": "resnet_18_imagnet"}, {}, 'Did you mean "resnet_18_imagenet"'),
        ({"backbone": "hf://no/such/form"}, {}, "Write it as hf://OWNER/MODEL"),
        ({"backbone": "vit-base"}, SMALL, "fit only 224"),
        ({}, {"size": [28, 56]}, "takes only squares"),
        ({"backbone": "Xception"}, SMALL, "at image.size 32 x 32: Input size must be at least 71"),
        ({"weights": "absent"}, {}, "model.weights: .*absent does not exist"),
        ({"weights": "."}, {}, "cannot be built from model.weights"),
    ],
)
def test_a_backbone_that_cannot_work_is_the_users_error(model, image, message, export):
    with pytest.raises(UserError, match=message):
        export(model, image=image)


def test_resnet18_is_fetched_once_and_then_needs_no_network(export, monkeypatch):
    first = export({"backbone": "resnet18"}, image=SMALL)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", unplugged)
    second = export({"backbone": "resnet18"}, "abcd", image=SMALL, train={"seed": 1})

    assert first.summary["backbone_key"] and second.summary["backbone_key"] == first.summary["backbone_key"]
    imagenet = (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(scaled_by(first.backbone, PIXELS), imagenet, atol=1e-4)
    assert b"keras_hub" not in (first.folder / "model.json").read_bytes()


def test_a_failed_download_can_be_retried_and_leaves_nothing(export, store, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", unplugged)
    with pytest.raises(RetriableError, match=r"(?s)no route to host.*model\.weights"):
        export({"backbone": "resnet18"})
    assert not (store / "weights").entries()


def test_an_applications_weights_are_fetched_once_or_given_as_a_path(export, tmp_path, monkeypatch):
    keras.utils.set_random_seed(5)
    published = keras.applications.MobileNet((128, 128, 3), include_top=False, weights=None)
    published.save_weights(tmp_path / "published.weights.h5")
    downloads = [str(tmp_path / "published.weights.h5")]
    monkeypatch.setattr("keras.src.utils.file_utils.get_file", lambda *_, **__: downloads.pop())

    fetched = export({"backbone": "mobilenet"}, image={"size": 128})
    stored = export({"backbone": "mobilenet"}, image={"size": 128})
    given = export({"backbone": "mobilenet", "weights": "published.weights.h5"}, image={"size": 128})

    assert np.array_equal(fetched.backbone.weights[0], published.weights[0])
    assert len({each.summary["backbone_key"] for each in (fetched, stored, given)}) == 1


@pytest.mark.parametrize("way", WAYS)
def test_damaged_weights_are_fetched_again_at_their_revision(way, store, preset, tmp_path, monkeypatch):
    def backbone_key(seed):
        result = imagepipeline.run(job, [f"train.seed={seed}"], store=store.root.uri, until="export")
        return result["model"]["backbone_key"]

    def download(repository, revision, **_):
        asked.append((repository, revision))
        return tmp_path / "preset"

    job, asked = tiny.write_job(tmp_path, model={"backbone": "hf://some/preset@v2"}), []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    expected = backbone_key(1)
    damage(next(Path(store.root.path).glob("weights/*/model.weights.h5")), way)
    (store / "registry/@backbones").remove()  # While the store has the backbone, nothing reads the download.
    assert backbone_key(2) == expected
    assert asked == [("some/preset", "v2")] * 2


def test_from_scratch_a_backbone_trains_and_may_be_gray_and_oblong(export):
    model, image = {"backbone": "mobilenet", "pretrained": False}, {"size": [32, 48], "grayscale": True}
    exported = export(model, image=image)
    assert exported.summary["backbone_key"] is None and exported.backbone.trainable_weights
    assert exported.network(np.zeros((1, 32, 48, 1))).shape == (1, 3)


def test_from_scratch_a_preset_leaves_its_weights_out(export, store, monkeypatch, preset, tmp_path):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: tmp_path / "preset")
    pretrained = export({"backbone": "hf://some/preset"}, image=SMALL).backbone
    fresh = export({"backbone": "hf://some/preset", "pretrained": False}, image=SMALL).backbone
    assert np.array_equal(pretrained(PIXELS), export(preset, image=SMALL).backbone(PIXELS))
    assert fresh.trainable_weights and not np.allclose(fresh(PIXELS), pretrained(PIXELS), atol=0.01)


@pytest.mark.parametrize("family", ["mobilenet_v2", "densenet", "vgg16", "efficientnet"])
def test_an_applications_scaling_equals_its_own_preprocessing(family):
    preprocess = getattr(keras.applications, family).preprocess_input
    pixels = keras.Input((32, 32, 3))
    scale = keras.Model(pixels, scaling_of_function(preprocess)(pixels))
    reloaded = keras.models.model_from_json(scale.to_json())
    np.testing.assert_allclose(reloaded(PIXELS), preprocess(PIXELS.copy()), atol=1e-3)


def test_a_preset_brings_its_scaling_and_the_job_may_replace_it(export, preset):
    own, replaced = export(preset, image=SMALL), export(preset | {"mean": 100, "scale": 0.01}, image=SMALL)
    np.testing.assert_allclose(
        scaled_by(own.backbone, PIXELS), PIXELS * [0.1, 0.2, 0.3] - [1, 2, 3], atol=1e-4
    )
    np.testing.assert_allclose(scaled_by(replaced.backbone, PIXELS), (PIXELS - 100) / 100, atol=1e-4)
    assert own.summary["backbone_key"] != replaced.summary["backbone_key"]


def test_dropout_goes_into_the_head_and_leaves_the_features_alone(export, preset):
    plain, dropping = export(preset, image=SMALL), export(preset | {"dropout": 0.4}, image=SMALL)
    head = json.loads(dropping.network.get_layer("head").to_json())["config"]["layers"]
    assert [layer["config"]["rate"] for layer in head if layer["class_name"] == "Dropout"] == [0.4]
    assert plain.summary["backbone_key"] == dropping.summary["backbone_key"]


@pytest.mark.parametrize("sign", [1, -1])
def test_fine_tuned_dinov2_positions_survive_saving(sign, export, preset, store):
    exported = export(preset, image=SMALL)
    positions = next(each for each in exported.backbone.weights if each.name.startswith("interpolated"))
    positions.assign(positions + sign * np.random.default_rng(0).uniform(0, 1, positions.shape))

    def write(draft):
        save_classifier(exported.network, Classifier(draft, "key", tuple("abc"), Recipe(size=32), 1.0, None))
        return {}

    reloaded = load_model(Classifier.open(store.build(store / "t", write).folder)).get_layer("backbone")
    assert np.array_equal(reloaded(PIXELS), exported.backbone(PIXELS))
