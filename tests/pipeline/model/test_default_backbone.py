"""The real dinov2-small, from Hugging Face."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from scipy.special import erf, softmax

import imagepipeline
from tests.support import photos, tiny


def dinov2_by_the_paper(folder, pixels):
    """The normalised tokens, in NumPy and straight from the published weights, at their own 518 px."""
    weights, config = (
        load_file(folder / "model.safetensors"),
        json.loads((folder / "config.json").read_text()),
    )
    scaling = json.loads((folder / "preprocessor_config.json").read_text())
    patch, width, heads = config["patch_size"], config["hidden_size"], config["num_attention_heads"]

    def dense(name, x):
        return (
            x @ weights[f"{name}.weight"].reshape(len(weights[f"{name}.bias"]), -1).T
            + weights[f"{name}.bias"]
        )

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + config["layer_norm_eps"])
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    scaled = ((pixels / 255 - scaling["image_mean"]) / scaling["image_std"]).astype("float32")
    side = len(pixels) // patch
    patches = scaled.reshape(side, patch, side, patch, 3).transpose(0, 2, 4, 1, 3).reshape(side * side, -1)
    x = np.vstack(
        [weights["embeddings.cls_token"][0], dense("embeddings.patch_embeddings.projection", patches)]
    )
    x += weights["embeddings.position_embeddings"][0]
    for layer in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
        query, key, value = (
            dense(f"{layer}.attention.attention.{part}", norm(f"{layer}.norm1", x))
            .reshape(len(x), heads, -1)
            .swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        attended = softmax(query @ key.swapaxes(1, 2) / (width // heads) ** 0.5, -1) @ value
        attended = dense(f"{layer}.attention.output.dense", attended.swapaxes(0, 1).reshape(x.shape))
        x += weights[f"{layer}.layer_scale1.lambda1"] * attended
        hidden = dense(f"{layer}.mlp.fc1", norm(f"{layer}.norm2", x))
        x += weights[f"{layer}.layer_scale2.lambda1"] * dense(
            f"{layer}.mlp.fc2", hidden * (1 + erf(hidden / 2**0.5)) / 2
        )
    return norm("layernorm", x)


def test_its_conversion_and_scaling_give_the_published_models_features(export, store):
    pixels = np.asarray(photos.scene(0, (518, 518)), "float32")
    features = export({}, image={"size": 518}).backbone(pixels[None]).numpy()[0]
    [fetched] = Path((store / "weights").path).iterdir()
    tokens = dinov2_by_the_paper(fetched, pixels)
    np.testing.assert_allclose(features, np.r_[tokens[0], tokens.mean(axis=0)], atol=5e-4)


def test_a_folder_with_default_settings_becomes_a_model_that_knows_new_photos(tmp_path, store):
    subjects = ("astronaut", "cat", "motorcycle")
    folder = photos.write_photos(tmp_path / "things", subjects, range(24))
    result = imagepipeline.run(folder, ["promote.min_test_pictures=3"], store=store.root.uri)
    assert (result["model"]["backbone"], result["version"]) == ("dinov2-small", 1)
    new = photos.write_photos(tmp_path / "new", subjects, range(100, 110))
    answers = json.loads(tiny.imagepipeline("predict", "things", new, "--store", store.root, "--json").stdout)
    assert np.mean([each["label"] in Path(each["image"]).name for each in answers]) >= 0.9
