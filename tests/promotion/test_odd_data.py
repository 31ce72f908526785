"""Data that is not what it seems, all the way to the verdict."""

import json

import numpy as np
import pytest
import tifffile

import imagepipeline
from imagepipeline.artifacts.runs import Run
from tests.support import tiny
from tests.support.damage import command
from tests.support.sources import listed, write_files
from tests.support.verdicts import beside_report, reasons


def test_suspicions_reach_the_verdict_and_the_report(project):
    rows = ["path,label,weight"]
    for file in sorted(project.photos.glob("*/*.jpg")):
        label = {"blue": "red;green"}.get(file.parent.name, file.parent.name)
        rows.append(f"{file.relative_to(project.folder)},{label},1")
        if file.name < "010":
            tiny.picture("red", len(rows)).convert("1").save(mask := file.with_name(f"{file.stem}_mask.png"))
            rows.append(f"{mask.relative_to(project.folder)},{label},1")
    (project.folder / "list.csv").write_text("\n".join(rows))

    result = project.run("name=odd", "source.folder=null", f"source.manifest={project.folder}/list.csv")

    for text in (reasons(result), beside_report(result, "report.html").read_text()):
        for sign in ("look like masks", "made of other labels", "its weight in the loss"):
            assert sign in text


@pytest.mark.parametrize(
    ("names", "sign", "way_out"),
    [
        (["a/abbey/1.jpg", "a/alley/1.jpg", "b/bar/1.jpg"], "only other folders", {"layout": "classes"}),
        (["batch0/1.jpg", "batch1/1.jpg"], "parts of one collection", {"layout": "classes"}),
        (["a/1.png", "a/1_mask.png", "b/1.png"], '["*_mask*"]', {"ignore": ["*_mask*"]}),
        (["a/images/1.png", "a/masks/1.png", "b/1.png"], '["masks"]', {"ignore": ["masks"]}),
    ],
)
def test_a_warning_names_the_setting_that_ends_it(tmp_path, store, names, sign, way_out):
    folder = write_files(tmp_path / "p", names)
    [warning] = listed(store, folder=folder).warnings
    assert sign in warning
    assert not listed(store, folder={"path": folder, **way_out}).warnings


def test_ordinary_names_raise_no_suspicion(tmp_path, store):
    names = ["golden retriever/1.jpg", "retriever/1.jpg", "tench, Tinca tinca/1.jpg", "people/gas_mask.jpg"]
    assert not listed(store, folder=write_files(tmp_path / "p", names)).warnings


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
