import io
import json
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import imagepipeline
from imagepipeline.artifacts.decisions import Decision, Threshold
from imagepipeline.artifacts.registry import Registry
from imagepipeline.inference.predict import list_files, predict_files
from imagepipeline.inference.releases import Release
from imagepipeline.packaging.card_example import pixels_of
from imagepipeline.packaging.export import export
from imagepipeline.runtime.serving import write_saved_model
from imagepipeline.runtime.tf_decoding import decode
from imagepipeline_data.images.decode import pixels, prepare
from imagepipeline_data.images.recipe import Recipe
from tests.support import photos, tiny

DEPLOYMENT = """
import json, sys
sys.modules["imagepipeline"] = sys.modules["imagepipeline_data"] = None  # Importing them now fails.
import keras, numpy as np, tensorflow as tf
from PIL import Image

version, detector, originals, stored = json.load(sys.stdin)

def serve(folder, files):
    served = tf.saved_model.load(folder).signatures["serving_default"](
        image_bytes=[open(file, "rb").read() for file in files]
    )
    return {
        "labels": [label.decode() for label in served["label"].numpy()],
        "classes": [name.decode() for name in served["classes"][0].numpy()],
        "probabilities": served["probabilities"].numpy().tolist(),
    }

model = keras.saving.load_model(version + "/model.keras")
json.dump(
    {
        "keras": model(np.stack([Image.open(file) for file in stored]).astype("float32")).numpy().tolist(),
        "stored": serve(version + "/saved_model", stored),
        "originals": serve(version + "/saved_model", originals),
        "detector": serve(detector, stored),
    },
    sys.stdout,
)
"""


def test_a_version_works_without_our_package_and_agrees_with_predict(tmp_path, store):
    photos.write_photos(tmp_path / "photos", photos.SUBJECTS[:5], range(60), (320, 240))
    job = {
        "name": "things",
        "source": {"folder": str(tmp_path / "photos")},
        "model": {"json": str(tiny.write_model_json(tmp_path / "model.json", 5, size=64))},
        "preprocess": {"find_relatives": False},  # A class is crops of one photo.
        "train": {"epochs": 20, "learning_rate": 0.05},
    }
    imagepipeline.run(job, store=store.root.uri)
    version = Registry(store, "things").version()
    classes = list(version.classifier.classes)
    predicted = list(predict_files(Release.of(version), list_files([str(tmp_path / "photos")], store)))
    labels = np.array([each["label"] for each in predicted])
    scores = np.array([[each["scores"][name] for name in classes] for each in predicted])
    assert len(set(labels)) >= 3

    originals, stored = [each["image"] for each in predicted], []
    for number, file in enumerate(originals):
        stored.append(str(tmp_path / f"{number}.jpg"))
        (tmp_path / stored[-1]).write_bytes(
            prepare((tmp_path / file).read_bytes(), version.classifier.recipe).jpeg
        )
    flagged = np.sort(scores.max(axis=1)[labels == "coffee"])
    threshold = Threshold(label="coffee", score=float(flagged[len(flagged) // 2 :][:2].mean()))
    decision = Decision(tuple(classes), threshold)
    write_saved_model(version.classifier, (store / "detector").path, decision)
    export(version, store / "exported", ["saved_model", "keras"])
    request = json.dumps([(store / "exported").path, (store / "detector").path, originals, stored])
    process = subprocess.run(
        [sys.executable, "-c", DEPLOYMENT], input=request, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    served = json.loads(process.stdout)

    np.testing.assert_allclose(served["keras"], scores, atol=1e-5)
    np.testing.assert_allclose(served["stored"]["probabilities"], scores, atol=1e-5)
    assert served["stored"]["classes"] == classes
    assert np.mean(served["originals"]["labels"] == labels) >= 0.98
    hedged = [decision.output_labels[at] for at in decision.decide(np.array(scores), None)["label"]]
    assert served["detector"]["labels"] == hedged and {"unsure", "coffee"} <= set(hedged)


def encoded(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def distance(data, recipe):
    """The mean difference between the two decoders' pixels, in levels out of 255."""
    served = decode(tf.constant(data), recipe).numpy().astype(float)
    return np.abs(served - pixels(prepare(data, recipe).jpeg)).mean()


@pytest.mark.parametrize("resize", ["crop", "pad", "stretch"])
@pytest.mark.parametrize(("size", "grayscale"), [(32, False), ((24, 40), True)])
def test_the_saved_model_frames_a_picture_as_training_did(resize, size, grayscale):
    data = encoded(tiny.picture("red", 0, (57, 91)), "JPEG")
    assert distance(data, Recipe(size=size, resize=resize, grayscale=grayscale)) < 1.5


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_saved_model_turns_a_photo_upright(orientation, byte_order):
    exif = Image.Exif()
    exif.endian, exif[0x0112] = byte_order, orientation
    assert distance(encoded(tiny.picture("red", 0), "JPEG", exif=exif), Recipe(size=32)) < 1.5


@pytest.mark.parametrize(
    "case",
    [
        "JPEG L",
        "JPEG CMYK",
        "PNG RGBA",
        "PNG LA",
        "PNG L",
        "PNG P",
        "GIF P",
        "BMP RGB",
        "WEBP RGB",
        "WEBP RGBA",
    ],
)
def test_the_saved_model_reads_the_formats_that_its_card_lists(case):
    kind, mode = case.split()
    picture = tiny.picture("blue", 0).convert(mode, palette=Image.Palette.ADAPTIVE)
    if mode.endswith("A"):
        picture.putalpha(tiny.picture("green", 1).convert("L"))
    assert distance(encoded(picture, kind), Recipe(size=32)) < 1.5


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("bounds", [None, (100, 4000)])
def test_every_form_scales_a_deep_png_alike(bounds, mode):
    samples = np.uint16(tiny.picture("blue", 0).convert(mode)) * (15 if bounds else 257)
    data, recipe = imagecodecs.png_encode(samples), Recipe(size=32, range=bounds)
    assert distance(data, recipe) < 1.5
    by_the_card = pixels_of(io.BytesIO(data), *recipe.shape, recipe.resize, bounds)
    assert np.abs(by_the_card - np.float32(pixels(prepare(data, recipe).jpeg))).mean() < 1.5
