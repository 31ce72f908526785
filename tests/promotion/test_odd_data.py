"""Data that is not what it seems, all the way to the verdict."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import imagepipeline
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
            Image.new("L", (40 + len(rows), 40)).save(mask := file.with_name(f"{file.stem}_mask.png"))
            rows.append(f"{mask.relative_to(project.folder)},{label},1")
    (project.folder / "list.csv").write_text("\n".join(rows))

    result = project.run("name=odd", "source.folder=null", f"source.manifest={project.folder}/list.csv")

    for text in (reasons(result), beside_report(result, "report.html").read_text()):
        for sign in ("look like masks", "made of other labels", "its weight in the loss", "come out blank"):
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


def test_the_range_ships_with_the_model(tmp_path, store):
    for colour in ("red", "green", "blue"):
        (tmp_path / "radar" / colour).mkdir(parents=True)
        for number in range(80):
            decibels = np.float32(tiny.picture(colour, number)) / 10 - 30
            tifffile.imwrite(tmp_path / f"radar/{colour}/{number}.tif", decibels, photometric="rgb")
    settings = [f"model.json={tiny.write_model_json(tmp_path / 'model.json')}", "train.learning_rate=0.05"]
    with pytest.raises(imagepipeline.UserError, match=r"negative values: set image\.range"):
        imagepipeline.run(tmp_path / "radar", settings, store=store.root.uri)

    imagepipeline.run(tmp_path / "radar", [*settings, "image.range=[-30, -4.5]"], store=store.root.uri)

    assert command("models", "export", "radar", tmp_path / "out", "--store", store.root).code == 0
    assert json.loads((tmp_path / "out/version.json").read_text())["image"]["range"] == [-30, -4.5]
    files = sorted(tmp_path.glob("radar/*/0.tif"))
    answers = imagepipeline.load(tmp_path / "out").predict(files)
    assert [answer["label"] for answer in answers] == [file.parent.name for file in files]
