"""One stored backbone under many heads: what a retraining needs, and who keeps the backbone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import pytest

import imagepipeline
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from imagepipeline.model.network import shared_model
from imagepipeline_data.storage import Store
from tests.support import collages, tiny
from tests.support.damage import command, damage
from tests.support.exports import answer, names_in
from tests.support.release import write_preset

ALL_GARBAGE = ("gc", "--older-than", 0, "--expire-after", 0)
SMALL_BACKUP = ("registry", "verdicts", "ledgers", "secrets", "sources")
OTHER_BACKBONE = ("model.scale=0.02", "model.mean=120")


class Project:
    """A job with default training on a named backbone, and a store in which it is at version 1."""

    def __init__(self, folder):
        self.folder, self.job, self.store = folder, folder / "tiny.yaml", folder / "store"

    def run(self, *settings, **options):
        shared_model.cache_clear()
        return imagepipeline.run(self.job, settings, store=self.store, **options)

    def retrain(self, *settings):
        """Adds three photos, and returns the new version's number."""
        count = len(names_in(self.folder / "photos/red"))
        tiny.write_photos(self.folder / "photos", numbers=[count])
        return self.run("promote.margin=1", *settings)["version"]

    def ask(self, *arguments):
        return answer(*arguments, "--store", self.store)

    def attempt(self, *arguments):
        shared_model.cache_clear()
        return command(*arguments, "--store", self.store)

    def predict(self, *options):
        return self.ask("predict", "tiny", self.folder / "photos/red/000.jpg", *options)

    def backbones(self):
        return names_in(self.store / "registry/@backbones")


@pytest.fixture(scope="module")
def _first_version(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first-version"))
    write_preset(project.folder / "preset")
    model = {"backbone": "dinov2-small", "weights": "preset"}
    tiny.write_job(project.folder, image={"size": 56}, model=model, train={})
    assert project.run()["version"] == 1
    return project.folder


@pytest.fixture
def project(_first_version, tmp_path):
    return Project(shutil.copytree(_first_version, tmp_path / "project"))


WITHOUT_TENSORFLOW = """
import json, sys
from tests.support.exports import answer

print(json.dumps([answer(*arguments).get("version") for arguments in json.load(sys.stdin)]))
"""


def test_retrainings_and_other_models_need_no_tensorflow_and_store_no_backbone(project, tmp_path):
    def run(*settings):
        return ["run", str(project.job), *(f"--set={each}" for each in ("promote.margin=1", *settings))]

    int8 = ("name=rough", "model.precision=int8")
    assert project.run(*int8)["version"] == 1
    stored, more = project.backbones(), shutil.copytree(project.folder / "photos", tmp_path / "more")
    tiny.write_photos(project.folder / "photos", numbers=range(80, 83))
    shutil.copytree(project.folder / "photos", tiny.write_photos(more, ["yellow"]), dirs_exist_ok=True)
    labels = collages.write_manifest(tmp_path / "labels.csv", collages.write_collages(tmp_path / "collages"))
    steps = [
        (run(), 2),
        (list(map(str, ALL_GARBAGE)), None),
        (run(f"source.folder={more}"), 3),
        (run("name=second", "train.folds=2"), 1),
        (run(*int8), 2),
        (run("name=several", "task=multi_label", f"source={{folder: null, manifest: {labels}}}"), 1),
    ]
    for name in ("tensorflow", "keras"):  # These stop the processes that a run starts, too.
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    environment = {
        "PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[3]}",
        "IMAGEPIPELINE_STORE": project.store,
    }
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TENSORFLOW],
        input=json.dumps([arguments for arguments, _ in steps]),
        env=os.environ | environment | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [version for _, version in steps]
    assert project.backbones() == stored
    assert sorted(name.partition("-")[0] for name in stored) == ["int8", "keras", "onnx"]


def test_the_export_stages_architecture_loads_in_keras(project):
    folder = Run.open(project.run(until="export")["run"]).output("export")
    network = keras.models.model_from_json((folder / "model.json").read_bytes())
    assert (network.input_shape, network.output_shape) == ((None, 56, 56, 3), (None, 3))


def test_a_version_keeps_under_216_bytes_a_picture(project):
    tiny.write_photos(project.folder / "photos", numbers=range(80, 180))
    assert project.run("promote.margin=1")["version"] == 2
    first, second = (
        sum(file.stat().st_size for file in Path(version.folder.path).iterdir())
        for version in Registry(Store.at(project.store), "tiny").versions()
    )
    assert 0 < (second - first) / 300 < 216


def test_gc_frees_a_backbone_once_no_version_or_live_run_needs_it(project):
    first, expected = project.backbones(), project.predict()
    project.run("name=waiting", *OTHER_BACKBONE, until="train")
    second = project.backbones() - first
    project.ask("gc", "--older-than", 0)
    assert second and project.backbones() == first | second
    project.ask(*ALL_GARBAGE)
    assert project.backbones() == first

    as_baseline = ("promote.min_test_pictures=1000", "promote.override=Another backbone.")
    assert project.retrain(*OTHER_BACKBONE, *as_baseline) == 2
    project.ask(*ALL_GARBAGE)
    project.ask("models", "rollback", "tiny")
    assert project.predict() == expected
    project.ask("models", "rollback", "tiny", "--to", 2)
    project.ask("models", "prune", "tiny", "--keep", 1)
    assert project.backbones() == first | second
    project.ask(*ALL_GARBAGE)
    assert project.backbones() == second
    assert project.predict()[0]["label"] == "red" and project.ask("verify")["ok"]


@pytest.mark.parametrize("folders", [SMALL_BACKUP, None], ids=["small backup", "moved"])
def test_a_store_elsewhere_predicts_exports_and_retrains(project, tmp_path, folders):
    expected, elsewhere = project.predict(), tmp_path / "elsewhere"
    for name in names_in(project.store) & set(folders or names_in(project.store)):
        elsewhere.mkdir(exist_ok=True)
        (project.store / name).rename(elsewhere / name)
    shutil.rmtree(project.store)
    project.store = elsewhere

    assert project.ask("verify")["ok"] and project.predict() == expected
    exported = project.ask("models", "export", "tiny", tmp_path / "out", "--forms=onnx,keras")
    assert exported["forms"] == ["onnx", "keras"]
    assert project.retrain() == 2


@pytest.mark.parametrize("way", ["flipped", "cut"])
@pytest.mark.parametrize("file", ["keras-*/backbone.weights.h5", "onnx-*/backbone.onnx", "int8-*/int8/*.bin"])
def test_a_damaged_backbone_is_named_and_stored_again_by_the_next_run(project, file, way):
    settings = ["model.precision=int8", "promote.margin=1"] if file.startswith("int8") else []
    project.run(*settings)
    expected, [file] = project.predict(), project.store.glob(f"registry/@backbones/{file}")
    damage(file, way)
    for arguments in (("verify",), ("verify", "tiny"), ("verify", "--repair")):
        ended = project.attempt(*arguments)
        assert ended.code == 1 and f"{file} is damaged" in ended.stdout and "stores it again" in ended.stdout

    assert project.run(*settings)["verdict"]["outcome"] == "unchanged"
    assert project.ask("verify")["ok"] and project.predict() == expected


def test_a_warm_start_from_a_version_or_a_run_takes_every_weight_and_stores_no_backbone(project):
    stored = project.backbones()
    for name, origin in (("a", "{model: tiny}"), ("b", next(project.store.glob("runs/tiny/*")))):
        result = project.run(f"name={name}", f"model.warm_start={origin}")
        assert (result["version"], result["model"]["warm_start"]["skipped"]) == (1, 0)
    assert project.backbones() == stored


def test_the_gate_still_judges_after_the_last_resort_for_a_ledger(project):
    shutil.rmtree(project.store / "ledgers/tiny")
    assert project.retrain("promote.override=The ledger was lost.") == 2
    assert project.retrain() == 3
    photos = project.folder / "photos"
    (photos / "red").rename(photos / "spare")
    (photos / "green").rename(photos / "red")
    (photos / "spare").rename(photos / "green")
    assert not project.run()["verdict"]["promoted"]
