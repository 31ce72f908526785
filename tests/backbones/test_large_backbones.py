"""The real dinov2-base and siglip2-base: beside Transformers, and through every command that runs a model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sentencepiece

import imagepipeline
from imagepipeline.artifacts.conversions import find_converted
from imagepipeline.artifacts.registry import Registry
from imagepipeline.model.siglip.checkpoint import open_tensors
from imagepipeline.model.texts import text_vectors
from imagepipeline.runtime.hardware import Hardware
from imagepipeline.runtime.runners import ClassifierRunner
from imagepipeline.spec.model import ModelSettings
from imagepipeline_data.storage import Store
from tests.support import photos, siglip
from tests.support.exports import answer, assert_onnx_is_int8, assert_same_answers
from tests.support.serving import serving

REFERENCE = Path(__file__).parents[2] / ".cache/benchmarks/torch/bin/python"
BACKBONES = ("siglip2-base", "dinov2-base")
SUBJECTS = ("cat", "motorcycle")
TEXTS = (
    "a photo of a cat.",
    "a photo of a motorcycle.",
    "ein graureiher, 蒼鷺 🐦",
    "",
    "very " * 100 + "long",
)

pytestmark = pytest.mark.timeout(1800)


def by_transformers(checkpoint, scratch, pixels, **inputs):
    scaling = json.loads((checkpoint / "preprocessor_config.json").read_text())
    scaled = np.float32((pixels / 255 - scaling["image_mean"]) / scaling["image_std"])
    np.savez(file := scratch / "reference.npz", scaled_pixels=scaled, **inputs)
    command = [REFERENCE, Path(__file__).with_name("reference.py"), checkpoint, file]
    subprocess.run(command, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    return np.load(file)


def positions_at_154(checkpoint):
    """DINOv2's are for 518 px. keras-hub resamples them with TensorFlow's bicubic, and PyTorch's is sharper.

    That alone takes the features' cosine down to 0.98, so both sides get these.
    """
    import tensorflow as tf

    with open_tensors(checkpoint) as tensors:
        first, patches = np.split(tensors["embeddings.position_embeddings"], [1], axis=1)
    resampled = tf.image.resize(patches.reshape(37, 37, -1), (11, 11), "bicubic").numpy()
    return np.hstack([first, resampled.reshape(1, 11 * 11, -1)])


def least_cosine(ours, theirs):
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    print("Least cosine:", least := ((ours * theirs).sum(axis=1) / lengths).min())
    return least


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """BACKBONES_STORE names one to keep, which spares the next time its conversions."""
    return Store.at(os.environ.get("BACKBONES_STORE") or tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def train(store, tmp_path_factory):
    """Gives the name of a model that has a version."""
    folder = photos.write_photos(tmp_path_factory.mktemp("photos"), SUBJECTS, range(12))

    def train(backbone, kind="frozen", *settings):
        name = f"{backbone}-{kind}"
        common = [f"name={name}", f"model.backbone={backbone}", "promote.min_test_pictures=2"]
        imagepipeline.run(
            folder, [*common, "preprocess.find_relatives=false", *settings], store=store.root.uri
        )
        assert Registry(store, name).current()
        return name

    return train


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return photos.write_photos(tmp_path_factory.mktemp("new"), SUBJECTS, range(100, 102))


def knowing_answers(model, new, store):
    answers = answer("predict", model, new, "--store", store.root)
    assert [each["label"] for each in answers] == [Path(each["image"]).parent.name for each in answers]
    return answers


def test_the_quick_tests_logits_are_those_of_transformers(tmp_path):
    siglip.write_random(folder := tmp_path / "siglip")
    tokenizer = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    ended = [[*tokenizer.encode(text.lower())[: siglip.TOKENS - 1], 1] for text in siglip.TEXTS]
    ids = [each + [0] * (siglip.TOKENS - len(each)) for each in ended]
    expected = by_transformers(folder, tmp_path, siglip.PIXELS, ids=ids)["logits"]
    np.testing.assert_allclose(siglip.LOGITS, expected, atol=1e-3)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_features_are_those_of_transformers(backbone, train, store, tmp_path):
    classifier = Registry(store, train(backbone)).version(None).classifier
    pixels = np.float32([photos.scene(number, classifier.recipe.shape[:2]) for number in range(7)])
    [checkpoint] = Path(store.root.path).glob(f"weights/*{backbone}*")
    inputs = {"texts": TEXTS} if backbone == "siglip2-base" else {"positions": positions_at_154(checkpoint)}
    expected = by_transformers(checkpoint, tmp_path, pixels, **inputs)

    features = np.stack(
        list(ClassifierRunner(classifier, find_converted(classifier), Hardware()).backbone(pixels))
    )
    assert least_cosine(features, expected["pictures"]) > 0.999
    if backbone == "siglip2-base":
        texts = text_vectors(store, ModelSettings(backbone=backbone), TEXTS)
        assert least_cosine(texts.vectors, expected["texts"]) > 0.999
        np.testing.assert_allclose(texts.logits(features), expected["logits"], atol=0.01)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_it_is_exported_in_every_form_served_and_explained(backbone, train, new, store, tmp_path):
    name, out = train(backbone), tmp_path / "out"
    expected = knowing_answers(name, new, store)
    assert answer("models", "export", name, out, "--store", store.root)["left_out"] == {}
    assert "Apache 2.0 for `hf://" in (out / "MODEL_CARD.md").read_text()

    with serving(tmp_path, out, python=sys.executable) as server:
        served = server.predict(*(Path(each["image"]).read_bytes() for each in expected))["predictions"]
    assert_same_answers(served, expected, 1e-4)

    [explained] = answer("explain", name, expected[0]["image"], "--store", store.root)
    patches = {"siglip2-base": 14, "dinov2-base": 11}[backbone]
    assert len(explained["map"]) == patches and np.max(explained["map"]) == 1


@pytest.mark.parametrize("backbone", BACKBONES)
def test_it_runs_in_int8_and_is_exported_so(backbone, train, new, store, tmp_path):
    name = train(backbone, "int8", "model.precision=int8")
    knowing_answers(name, new, store)
    result = answer("models", "export", name, tmp_path / "out", "--forms=onnx", "--store", store.root)
    assert result["forms"] == ["onnx"]
    assert_onnx_is_int8(tmp_path / "out")


@pytest.mark.parametrize("backbone", BACKBONES)
def test_it_is_fine_tuned(backbone, train, new, store):
    name = train(backbone, "tuned", "train.fine_tune={steps: 2, batch_size: 4}", "train.keep=last")
    assert Registry(store, name).version(None).classifier.backbone_key is None
    knowing_answers(name, new, store)
