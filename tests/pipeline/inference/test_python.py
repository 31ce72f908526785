"""`imagepipeline.load` and `imagepipeline.versions`."""

import json
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from PIL import Image

import imagepipeline
from imagepipeline.serve.batching import Batcher
from imagepipeline_data.images.decode import prepare
from tests.support import tiny
from tests.support.forks import in_a_fork
from tests.support.sources import encoded


@pytest.fixture(scope="module")
def model(job):
    return imagepipeline.load("tiny", store=job.parent / "store")


def test_every_form_of_a_picture_gets_the_answer_of_the_command(model, cli, uploads):
    file = uploads / "deeper/blue 100.png"
    [expected] = json.loads(cli("predict", "tiny", file, "--json"))
    del expected["image"]
    array = np.asarray(Image.open(file))
    forms = [file, str(file), file.read_bytes(), Image.open(file), array, array.astype("float32")]
    assert model.predict(forms) == [expected] * len(forms)
    assert [model.predict(each) for each in forms] == [[expected]] * len(forms)
    assert model.predict(np.stack([array] * 3)) == [expected] * 3
    assert model.classes == ["blue", "green", "red"] and model.predict([]) == []


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA", "CMYK", "YCbCr", "HSV", "I", "F"])
def test_a_pil_image_of_any_mode_is_read(model, mode):
    assert "label" in model.predict(tiny.picture("red", 0).convert(mode))[0]


def test_what_is_no_picture_fails_only_itself(model, tmp_path):
    good = np.asarray(tiny.picture("red", 0))
    bad = [tmp_path / "absent.jpg", tmp_path, b"", None, good / 255, good.transpose(2, 0, 1), good[:0]]
    *failed, last = model.predict([*bad, good])
    assert [list(each) for each in failed] == [["error"]] * len(bad) and last["label"] == "red"
    assert "from 0 to 255" in failed[4]["error"]
    with pytest.raises(imagepipeline.UserError, match="index 1 cannot be embedded"):
        model.embed([good, b""])


def test_embeddings_of_one_class_lie_together(model):
    red, also_red, blue = model.embed([tiny.picture(*each) for each in (("red", 0), ("red", 1), ("blue", 0))])
    assert (red.shape, red.dtype) == ((16,), np.float32)
    assert np.linalg.norm(red - also_red) < np.linalg.norm(red - blue)


def test_an_export_and_a_version_load_without_tensorflow(model, cli, store, uploads, tmp_path):
    cli("models", "export", "tiny", tmp_path / "exported", "--forms", "onnx")
    script = """
import imagepipeline, json, sys
models = imagepipeline.load("exported"), imagepipeline.load("tiny", store=sys.argv[1])
print(json.dumps([each.predict([sys.argv[2]]) for each in models]))
[exported], [stored] = (each.explain(sys.argv[2]) for each in models)
assert stored["neighbours"] and exported == stored | {"neighbours": []}
assert not {"tensorflow", "keras", "apache_beam", "airflow"} & sys.modules.keys()
"""
    command = [sys.executable, "-c", script, store.root.uri, photo := uploads / "red 100.jpg"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == [model.predict(photo)] * 2
    with pytest.raises(imagepipeline.UserError, match="holds version 1, not 2"):
        imagepipeline.load(tmp_path / "exported", 2)


def test_a_forked_worker_answers_with_a_decoder_of_its_own(model):
    pictures = [tiny.picture(colour, 0) for colour in ("red", "blue")]
    expected, decoders = model.predict(pictures), psutil.Process().children()
    assert in_a_fork(lambda: (model.predict(pictures), len(psutil.Process().children()))) == (expected, 1)
    assert model.predict(pictures) == expected and set(psutil.Process().children()) <= set(decoders)


def test_versions_gives_what_models_list_prints(cli, store):
    [row] = imagepipeline.versions("tiny", store.root.uri)
    assert [row] == json.loads(cli("models", "list", "tiny", "--json")) and row["status"] == "current"
    with pytest.raises(imagepipeline.UserError, match='Did you mean "tiny"'):
        imagepipeline.versions("tini", store.root.uri)


def test_a_batch_takes_what_waits_with_small_requests_first_and_cancelled_ones_never(model):
    sizes, started, go_on, finished = [], threading.Event(), threading.Event(), []
    batcher = Batcher(4, lambda size: (sizes.append(size), started.set(), go_on.wait()))

    def submit(colour, count):
        picture = prepare(encoded(tiny.picture(colour, 0), "PNG"), model.release.classifier.recipe)
        answer = batcher.submit(model, [picture] * count)
        answer.add_done_callback(lambda _: finished.append(colour))
        return answer

    begun = submit("yellow", 20)
    started.wait()
    large, small = submit("red", 5), submit("blue", 2)
    begun.cancel()
    go_on.set()
    assert [each["label"] for each in large.result() + small.result()] == ["red"] * 5 + ["blue"] * 2
    assert sizes == [4, 4, 3] and finished[:2] == ["yellow", "blue"]
