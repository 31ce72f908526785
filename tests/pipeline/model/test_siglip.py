"""SigLIP's two halves, with tiny checkpoints. tests/backbones has the real one."""

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

from imagepipeline.maintenance.gc import collect
from imagepipeline.model.backbones import has_text_half
from imagepipeline.model.texts import text_vectors
from imagepipeline.runtime import cpu
from imagepipeline.runtime.libraries import openvino_core
from imagepipeline.runtime.to_onnx import backbone_to_onnx
from imagepipeline.spec.model import ModelSettings
from imagepipeline_data.errors import UserError
from tests.support import siglip, tiny
from tests.support.damage import WAYS, damage

SMALL = {"size": tiny.SIZE}


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Has an entry for each time that `siglip2-base` is fetched. A tiny one stands in for it."""
    siglip.write_tiny(tmp_path / "hub")
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda *given, **_: asked.append(given) or tmp_path / "hub"
    )
    return asked


def vectors_of(store, *texts):
    return text_vectors(store, ModelSettings(backbone="siglip2-base"), texts).vectors


def test_both_halves_give_the_logits_of_transformers_on_tensorflow_and_on_openvino(export, store, tmp_path):
    model = siglip.write_random(tmp_path / "siglip")
    exported, texts = export(model, image=SMALL), text_vectors(store, ModelSettings(**model), siglip.TEXTS)
    converted = cpu.Backbone(openvino_core().read_model(backbone_to_onnx(exported.backbone)))
    for features in (exported.backbone(siglip.PIXELS).numpy(), np.stack(list(converted(siglip.PIXELS)))):
        np.testing.assert_allclose(texts.logits(features), siglip.LOGITS, atol=1e-3)
    assert converted.feature_map[:2] == (4, 4)
    assert b"keras_hub" not in (exported.folder / "model.json").read_bytes()


def test_from_scratch_it_needs_no_weights_and_takes_any_size(export, downloads):
    backbone = export({"backbone": "siglip2-base", "pretrained": False}, image={"size": 27}).backbone
    assert backbone.trainable_weights and backbone(np.zeros((1, 27, 27, 3))).shape == (1, siglip.WIDTH)


def test_only_a_pretrained_siglip_2_has_a_text_half(store):
    assert has_text_half(ModelSettings(backbone="siglip2-base"))
    assert has_text_half(ModelSettings(backbone="hf://google/siglip2-large-patch16-256"))
    for model in ({}, {"backbone": "siglip2-base", "pretrained": False}, {"json": "model.json"}):
        with pytest.raises(UserError, match=r"Set model\.backbone to siglip2-base"):
            text_vectors(store, ModelSettings(**model), ["red"])


def test_a_text_that_the_store_has_seen_needs_no_text_model(store, downloads, tmp_path):
    red, green = vectors_of(store, "red", "green")
    (store / "weights").remove()
    collect(store, grace=timedelta(0), expiry=timedelta(0))
    assert np.array_equal(vectors_of(store, "green", "red", "green"), [green, red, green])
    assert len(downloads) == 1 and red @ green < 0.5

    assert np.array_equal(vectors_of(store, "RED", "red"), [red, red]) and len(downloads) == 2


def test_other_weights_give_other_vectors(store, tmp_path):
    def red(seed):
        model = siglip.write_random(tmp_path / "siglip", seed=seed)
        return text_vectors(store, ModelSettings(**model), ["red"]).vectors

    assert not np.allclose(red(0), red(1), atol=0.01)


def test_the_text_half_imports_no_tensorflow(store, tmp_path):
    script = f"""
import sys
sys.modules.update(tensorflow=None, keras=None)
from imagepipeline.model.texts import ModelSettings, Store, text_vectors
text_vectors(Store.at({store.root.uri!r}), ModelSettings(**{siglip.write_tiny(tmp_path)!r}), ["red"])
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert (store / "cache/texts").entries()


@pytest.mark.parametrize("way", WAYS)
def test_damaged_vectors_and_weights_are_made_again(way, store, downloads):
    expected = vectors_of(store, "red")
    for pattern in ("cache/texts/*/*.pack", "weights/*/model.safetensors"):
        damage(next(Path(store.root.path).glob(pattern)), way)
    assert np.array_equal(vectors_of(store, "red"), expected) and len(downloads) == 2


@pytest.mark.parametrize("file", ["tokenizer.model", "model.safetensors", "config.json"])
@pytest.mark.parametrize("way", ["cut", "removed"])
def test_a_folder_with_a_bad_file_is_the_users_error(file, way, store, tmp_path):
    model = siglip.write_tiny(tmp_path / "siglip")
    damage(tmp_path / "siglip" / file, way)
    with pytest.raises(UserError, match=r"text half of .*siglip cannot be read.*hf download"):
        text_vectors(store, ModelSettings(**model), ["red"])


def test_weights_for_another_size_are_refused(export, tmp_path):
    with pytest.raises(UserError, match=r"fit only 32\. Set image\.size"):
        export(siglip.write_tiny(tmp_path / "siglip"), image={"size": 64})
