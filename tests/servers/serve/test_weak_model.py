"""ResNet-18 at 96 px, on labels that it can barely learn, so that small changes in the pixels show."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import imagepipeline
from tests.support import photos, tiny
from tests.support.serving import DEPLOYED

WEAK = ["model.backbone=resnet18", f"model.weights={DEPLOYED}/resnet18", "image.size=96"]
WEAK += ["promote.override=It is meant to be weak.", "preprocess.find_relatives=false"]
EACH_PHOTO = """
import pathlib, shutil, sys
for file in sorted(pathlib.Path(sys.argv[1]).rglob("*.jpg")):
    shutil.copy(file, "photo.jpg")
    exec(sys.argv[2], {"__name__": "__main__"})
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A class is a subject, but a third of the pictures lie in the wrong one."""
    folder = tmp_path_factory.mktemp("weak")
    for number in range(420):
        subject = photos.SUBJECTS[number % 7 if number % 3 else number % 5]
        (folder / "weak" / subject).mkdir(parents=True, exist_ok=True)
        photos.scene(number, (512, 384)).save(folder / "weak" / subject / f"{number}.jpg", quality=90)
    assert imagepipeline.run(folder / "weak", WEAK, store=folder / "store")["version"] == 1
    tiny.imagepipeline(
        "models", "export", "weak", folder / "exported", "--store", folder / "store", check=True
    )
    return folder


@pytest.fixture(scope="module")
def originals(folder):
    return sorted((folder / "weak").rglob("*.jpg"))


@pytest.fixture(scope="module")
def predicted(folder, originals):
    return imagepipeline.load(folder / "exported").predict(originals)


def assert_agreement(labels, scores, predicted):
    assert np.mean([label == each["label"] for label, each in zip(labels, predicted, strict=True)]) >= 0.99
    np.testing.assert_allclose(scores, [max(each["scores"].values()) for each in predicted], atol=0.04)


def test_the_saved_model_agrees_with_predict_on_original_photos(folder, originals, predicted):
    model = tf.saved_model.load(str(folder / "exported/saved_model"))
    answer = model.signatures["serving_default"](image_bytes=[file.read_bytes() for file in originals])
    assert_agreement([label.decode() for label in answer["label"].numpy()], answer["score"], predicted)


def test_the_cards_own_text_agrees_with_predict_where_nothing_else_is_installed(folder, originals, predicted):
    card = (folder / "exported/MODEL_CARD.md").read_text()
    example = re.search(r"## `model.onnx`.*?```python\n(.*?)```", card, re.S)[1]
    # The text is run for each photo. Only the loading of the model is spared.
    once = "import os; os.environ['ORT_DISABLE_TELEMETRY'] = '1'; import functools, onnxruntime as o\n"
    once += "o.InferenceSession = functools.cache(o.InferenceSession)"
    command = [DEPLOYED / "card/bin/python", "-I", "-c", once + EACH_PHOTO, folder / "weak", example]
    lines = subprocess.check_output(command, cwd=folder / "exported", text=True).splitlines()
    labels, scores = zip(*map(str.split, lines), strict=True)
    assert_agreement(labels, np.float32(scores), predicted)
    agreement = json.loads((folder / "exported/version.json").read_text())["agreement"]
    for form in ("saved_model", "model.keras", "model.onnx"):
        pictures, same = agreement[form]["pictures"], agreement[form]["same_label"]
        assert pictures >= 32 and same >= 0.99 * pictures
        assert f"| `{form}` | {pictures} | {same} |" in card


WATCHED_RUN = """
import sys

def note(event, details):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        print("reached for", details)

sys.addaudithook(note)
import imagepipeline
imagepipeline.run(sys.argv[1], sys.argv[3:], store=sys.argv[2])
"""


def test_int8_sends_no_telemetry_and_is_checked_on_a_cpu_without_vnni(folder, originals, predicted, tmp_path):
    store, home = shutil.copytree(folder / "store", tmp_path / "store"), tmp_path / "home"
    home.mkdir()
    environment = {
        name: value for name, value in os.environ.items() if name not in ("CI", "ORT_DISABLE_TELEMETRY")
    }
    command = [sys.executable, "-c", WATCHED_RUN, folder / "weak", store, *WEAK, "model.precision=int8"]
    assert subprocess.check_output(command, env=environment | {"HOME": home}, text=True) == ""
    assert {each.parent.name for each in home.rglob("*") if each.is_file()} <= {".keras", "matplotlib"}

    predict = [
        DEPLOYED / "server/bin/imagepipeline",
        "predict",
        "weak",
        *originals[:60],
        "--store",
        store,
        "--json",
    ]
    for instructions in ("ALL", "AVX2"):
        done = subprocess.run(
            predict, env=os.environ | {"ONEDNN_MAX_CPU_ISA": instructions}, capture_output=True, text=True
        )
        if instructions == "AVX2" and "Run it on a CPU with VNNI" in done.stderr:
            assert done.returncode == 2 and not done.stdout
            continue
        assert "OpenVINO in int8" in done.stderr
        same = [
            ours["label"] == theirs["label"]
            for ours, theirs in zip(json.loads(done.stdout), predicted, strict=False)
        ]
        assert np.mean(same) >= 0.85
