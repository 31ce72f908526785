"""Data that is not what it seems, all the way to the verdict."""

import json

import numpy as np
import pytest
import tifffile

import imagepipeline
from imagepipeline.artifacts.runs import Run
from tests.support import tiny
from tests.support.damage import command


def write_radar(folder, numbers, gain=1):
    """Strips of decibels."""
    for colour in ("red", "green", "blue"):
        (folder / colour).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            decibels = np.float32(tiny.picture(colour, number, (96, 32))) / 10 * gain - 30
            tifffile.imwrite(folder / f"{colour}/{number}.tif", decibels, photometric="rgb")


def test_the_chosen_range_and_framing_ship_with_the_model_and_stay(tmp_path, store, monkeypatch):
    write_radar(radar := tmp_path / "radar", range(80))
    settings = [f"model.json={tiny.write_model_json(tmp_path / 'model.json')}", "train.learning_rate=0.05"]
    settings += ["train.epochs=6", "preprocess.workers=1"]

    def answer(*arguments):
        return json.loads(command(*arguments, "--json", "--store", store.root).stdout)

    def recipe(result):
        return Run.open(result["run"]).job.image.model_dump(mode="json")

    chosen = recipe(imagepipeline.run(radar, settings, store=store.root.uri))
    assert chosen["resize"] == "stretch" and chosen["range"] == pytest.approx([-30, -4.5], abs=1)

    assert answer("models", "export", "radar", tmp_path / "out", "--forms=onnx")["forms"] == ["onnx"]
    described = json.loads((tmp_path / "out/version.json").read_text())
    assert described["image"] == chosen and described["agreement"]["pixels_of"]["largest_gap"] < 0.05
    files, model = sorted(radar.glob("*/0.tif")), imagepipeline.load(tmp_path / "out")
    assert [each["label"] for each in model.predict(files)] == [file.parent.name for file in files]
    assert model.predict(map(tifffile.imread, files)) == model.predict(files)
    assert "outside image.range" in model.predict(tifffile.imread(files[0]) + 100)[0]["error"]

    write_radar(radar, range(80, 100), gain=2)
    monkeypatch.setattr("imagepipeline.stages.recipes.survey", None)  # Nothing is measured again.
    monkeypatch.setattr("imagepipeline.comparing.compare.scoring_seconds", lambda runs: [1.0] * len(runs))
    given = [f"--set={each}" for each in settings]
    assert recipe(answer("run", radar, *given, "--until=ingest")) == chosen
    assert recipe(answer("score", "radar", radar, "--out", tmp_path / "scores.csv")) == chosen
    assert recipe(answer("pick", "radar", radar, "--count=3", "--out", tmp_path / "round.csv")) == chosen
    assert [recipe(row) for row in answer("compare", radar, *given, "--vary=train.seed=1")] == [chosen]
