"""`explain` and `Model.explain`: a heat map, and the nearest training pictures."""

import json
import shutil
import threading

import numpy as np
import pytest

import imagepipeline
from imagepipeline.artifacts.registry import Registry
from imagepipeline.serve.batching import Batcher
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import prepare
from tests.support import tiny
from tests.support.explanations import assert_finds_the_corner, red_corner


@pytest.fixture(scope="module")
def model(job):
    return imagepipeline.load("tiny", store=job.parent / "store")


@pytest.fixture
def corner(tmp_path):
    red_corner().save(tmp_path / "<b>corner.png")
    return tmp_path / "<b>corner.png"


def test_the_command_gives_the_answers_of_predict_with_their_reasons(cli, model, corner, uploads):
    files = [uploads / "empty.jpg", corner, uploads / "deeper/blue 100.png"]
    explained, predicted = (
        json.loads(cli(each, "tiny", *files, "--json")) for each in ("explain", "predict")
    )

    assert all(each.items() >= other.items() for each, other in zip(explained, predicted, strict=True))
    assert [
        {"image": str(file)} | each for file, each in zip(files, model.explain(files), strict=True)
    ] == explained
    assert list(explained[0]) == ["image", "error"] and model.explain([]) == []
    assert_finds_the_corner(explained[1])
    assert "red gains most at the top right\n  near " in cli("explain", "tiny", corner)


@pytest.mark.parametrize("width", [56, 140])
def test_a_map_covers_the_whole_picture_and_is_of_the_class_asked_for(model, width):
    assert_finds_the_corner(model.explain(red_corner(width), "red")[0], width)
    [other] = model.explain(red_corner(width), "blue", neighbours=0)
    assert (other["label"], other["map_of"], "neighbours" in other) == ("red", "blue", False)
    with pytest.raises(UserError, match=r'no class "rad"\. Did you mean "red"'):
        model.explain(red_corner(), "rad")


def test_neighbours_are_the_nearest_of_the_pictures_that_trained_it(job, model, store, monkeypatch):
    monkeypatch.setattr("imagepipeline.runtime.neighbours._BATCH", 50)
    monkeypatch.setattr("imagepipeline.runtime.neighbours._MOST_EMBEDDED", 30)
    rows, photos = Registry(store, "tiny").version().manifest().to_pylist(), job.parent / "photos"
    trained, tested = ([row for row in rows if row["split"] == split] for split in ("train", "test"))
    features = model.embed(photos / row["key"] for row in [tested[0], *trained])
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    expected = [trained[at] for at in np.argsort(-features[1:] @ features[0])[:5]]

    [explanation] = model.explain(photos / tested[0]["key"])
    assert [(each["key"], each["label"]) for each in explanation["neighbours"]] == [
        (row["key"], row["label"]) for row in expected
    ]


def test_neighbours_outlive_the_cached_features_and_the_map_outlives_the_pictures(cli, store, corner, caplog):
    def explained():
        return json.loads(cli("explain", "tiny", corner, "--json"))[0]

    before = explained()
    shutil.rmtree(store.root.path + "/cache/features")
    assert explained() == before
    shutil.rmtree(store.root.path + "/cache")
    assert explained() == before | {"neighbours": []} and "no neighbours" in caplog.text


def test_a_loaded_model_needs_no_store_for_its_maps(store):
    model = imagepipeline.load("tiny", store=store.root.uri)
    shutil.rmtree(store.root.path)
    assert_finds_the_corner(model.explain(red_corner(), neighbours=0)[0])


def test_a_model_that_runs_on_tensorflow_has_parts_of_the_picture_hidden(store, monkeypatch):
    monkeypatch.setattr("imagepipeline.inference.model.find_converted", lambda _: None)
    model = imagepipeline.load("tiny", store=store.root.uri)
    [explanation] = model.explain(red_corner())
    assert model.runtime.startswith("TensorFlow") and np.shape(explanation["map"]) == (8, 8)
    assert_finds_the_corner(explanation)


def test_the_page_shows_each_picture_and_replaces_only_its_own_kind(cli, corner, uploads, tmp_path):
    for _ in range(2):
        cli("explain", "tiny", corner, uploads / "empty.jpg", "--out", page := tmp_path / "why.html")
    text = page.read_text()
    assert (text.count("data:image/png"), text.count("data:image/jpeg")) == (1, 2 + 5)
    assert "&lt;b&gt;corner" in text and "<b>corner" not in text and "empty.jpg" in text

    page.write_text("<p>My notes")
    for out, problem in ((page, "`explain` did not write it"), (corner, "must end in .html")):
        with pytest.raises(UserError, match=problem):
            cli("explain", "tiny", corner, "--out", out)
    assert page.read_text() == "<p>My notes"
    with pytest.raises(UserError, match="No picture could be read"):
        cli("explain", "tiny", uploads / "empty.jpg")


def test_on_the_server_a_prediction_waits_for_one_map_at_most(model):
    sizes, started, go_on = [], threading.Event(), threading.Event()
    batcher = Batcher(4, lambda size: (sizes.append(size), started.set(), go_on.wait()))
    picture = prepare(tiny.as_jpeg(red_corner()), model.release.classifier.recipe)

    maps = batcher.submit(model, [picture] * 3, lambda some: model.explain_prepared(some, None, 0))
    started.wait()
    predictions = batcher.submit(model, [picture] * 3)
    go_on.set()
    assert ["map" in each for each in maps.result() + predictions.result()] == [True] * 3 + [False] * 3
    assert sizes == [1, 3, 1, 1]
