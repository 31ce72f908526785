"""Which runtime a model gets, and what the store keeps of its conversion."""

import json
import logging
import re
import shutil
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pyarrow.parquet as pq
import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import imagepipeline
from imagepipeline.runtime import cpu, to_int8
from tests.support import tiny
from tests.support.damage import command
from tests.support.forks import in_a_fork


@pytest.fixture(autouse=True)
def _our_log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("imagepipeline"), "propagate", True)
    caplog.set_level(logging.INFO, "imagepipeline")


FROZEN = {"trainable": False, "kernel_initializer": tiny.seeded(1)}
GROUPED = (16, 4), (32, 16)


def job_with(folder, *layers):
    job = tiny.write_job(folder)
    frozen = [keras.layers.Rescaling(1 / 64, -2), keras.layers.Conv2D(16, 3, **FROZEN), *layers]
    rest = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)]
    (folder / "model.json").write_text(keras.Sequential([keras.Input((32, 32, 3)), *frozen, *rest]).to_json())
    return job


def test_a_model_that_does_not_convert_stays_on_tensorflow_and_says_so(tmp_path, store, caplog):
    job = job_with(tmp_path, keras.layers.Resizing(16, 16, "lanczos3"))
    assert imagepipeline.run(job, store=store.root.uri)["version"] == 1
    assert "stays on TensorFlow" in caplog.text and "through TensorFlow on the CPU" in caplog.text
    model = imagepipeline.load("tiny", store=store.root.uri)
    assert (
        model.runtime == "TensorFlow on the CPU"
        and model.predict(tiny.picture("red", 0))[0]["label"] == "red"
    )
    for use in (model.predict, model.embed, lambda _: imagepipeline.load("tiny", store=store.root.uri)):
        assert "after the fork" in str(in_a_fork(partial(use, tiny.picture("red", 0))))
    command(
        "models", "export", "tiny", exported := tmp_path / "exported", "--forms=onnx", "--store", store.root
    )
    assert "does not convert to ONNX" in (exported / "MODEL_CARD.md").read_text()
    assert imagepipeline.load(exported).predict(tiny.picture("red", 0)) == model.predict(
        tiny.picture("red", 0)
    )
    with pytest.raises(imagepipeline.UserError, match="int8 needs a backbone that converts"):
        imagepipeline.run(job, ["model.precision=int8"], store=store.root.uri)


def test_grouped_convolutions_convert_and_need_no_xla_in_the_saved_model(tmp_path, store):
    layers = (keras.layers.Conv2D(filters, 3, groups=groups, **FROZEN) for filters, groups in GROUPED)
    imagepipeline.run(job_with(tmp_path, *layers), store=store.root.uri)
    command("models", "export", "tiny", exported := tmp_path / "exported", "--store", store.root)
    agreement = json.loads((exported / "version.json").read_text())["agreement"]
    assert all(agreement[form]["largest_gap"] < 0.05 for form in ("model.onnx", "saved_model", "model.keras"))
    [graph] = SavedModel.FromString((exported / "saved_model/saved_model.pb").read_bytes()).meta_graphs
    functions = graph.graph_def.library.function
    assert functions and not [each for each in functions if each.attr["_XlaMustCompile"].b]


@pytest.fixture(scope="module")
def in_both_precisions(tmp_path_factory):
    """Version 1 of "tiny" is in float32, and version 2 in int8."""
    job = tiny.write_job(folder := tmp_path_factory.mktemp("int8"))
    results = [
        imagepipeline.run(job, [f"model.precision={each}"], store=folder / "store")
        for each in ("float32", "int8")
    ]
    assert [(each["version"], each["work"]["embedded"]) for each in results] == [(1, 240), (2, 240)]
    return folder


@pytest.fixture
def folder(in_both_precisions, tmp_path):
    return Path(shutil.copytree(in_both_precisions, tmp_path / "copy"))


def test_a_retraining_in_int8_keeps_its_calibration_and_features_even_after_gc(folder, monkeypatch, caplog):
    monkeypatch.setattr(to_int8, "write_int8", pytest.fail)
    assert not command("gc", "--older-than", 0, "--store", folder / "store").code
    tiny.write_photos(folder / "photos", numbers=range(80, 84))
    result = imagepipeline.run(folder / "tiny.yaml", ["model.precision=int8"], store=folder / "store")
    assert result["version"] == 3
    assert sum(map(int, re.findall(r"Passing (\d+) pictures through OpenVINO in int8", caplog.text))) == 12


def test_int8_is_scored_as_it_ships(folder):
    store, photos = folder / "store", tiny.write_photos(folder / "new", numbers=range(100, 103))
    command("score", "tiny", photos, "--out", folder / "out.parquet", "--store", store)
    command("models", "export", "tiny", folder / "exported", "--forms=onnx", "--store", store)
    assert json.loads((folder / "exported/version.json").read_text())["precision"] == "int8"
    rows = pq.read_table(folder / "out.parquet").to_pylist()
    files, shipped = [photos / row["key"] for row in rows], imagepipeline.load(folder / "exported")
    assert [max(each["scores"].values()) for each in shipped.predict(files)] == [row["score"] for row in rows]
    assert in_a_fork(lambda: shipped.predict(files)) == shipped.predict(files)
    rough, exact = shipped.embed(files), imagepipeline.load("tiny", 1, store).embed(files)
    assert not np.array_equal(rough, exact) and cpu.distance(rough, exact) < 0.01


def test_a_cpu_that_computes_int8_badly_is_refused(folder, monkeypatch):
    output = cpu.Streams._output
    monkeypatch.setattr(cpu.Streams, "_output", lambda *arguments: np.roll(output(*arguments), 1))
    with pytest.raises(imagepipeline.UserError, match="Run it on a CPU with VNNI"):
        imagepipeline.load("tiny", store=folder / "store")
