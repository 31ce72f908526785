"""A solved head learns from train and validation, and is tuned and compared on out-of-fold predictions."""

import random
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.pools import Pool
from imagepipeline.artifacts.classifier import WARM_START_HEAD, read_head
from imagepipeline.training.held_out import folds_of
from imagepipeline_data.storage.outputs import Output
from tests.support import tiny
from tests.support.verdicts import details, reasons


def test_a_fold_goes_by_the_group_alone():
    rows = pa.table(
        {"sha1": [f"{n:040x}" for n in range(500)], "duplicate_group": [f"g{n // 2}" for n in range(500)]}
    )
    folds = folds_of(rows)
    assert (folds[::2] == folds[1::2]).all() and np.bincount(folds).min() > 70
    assert folds_of(rows[300:]).tolist() == folds[300:].tolist()


def test_a_head_that_learns_noise_by_heart_is_at_chance_out_of_fold_and_finds_no_own_picture_familiar():
    random = np.random.default_rng(0)
    names, labels = np.arange(600).astype(str).astype(object), random.choice(["a", "b"], 600).astype(object)
    pool = Pool(names, labels, random.normal(size=(600, 400)).astype("float32"), ("a", "b"))
    model = pool.retrain(np.arange(300), np.zeros(600, bool), with_novelty=True)
    likeliest = [pool.classes[each[0]] for each in model.held_out["classes"].to_pylist()]
    assert model.score_on(np.arange(300), labels) > 0.8
    assert np.mean(model.held_out["label"].to_numpy() == likeliest) == pytest.approx(0.5, abs=0.08)
    assert np.mean(model.novelty(pool.features[300:]) > 0.95) < 0.08


def test_the_comparison_takes_every_known_picture_and_the_gated_test_sets(solved):
    uploads = tiny.write_photos(solved.folder / "uploads", numbers=range(300, 310))
    tiny.write_photos(solved.photos, numbers=range(80, 84))
    (solved.photos / "red/000.jpg").rename(solved.photos / "blue/was-red.jpg")
    settings = (f"test_sets.uploads={uploads}", "promote.test_sets.uploads.min_test_pictures=1")
    printed = solved.command("run", solved.job, *(f"--set={each}" for each in settings))
    assert '(balanced 1.000) on "uploads", 30 pictures' in " ".join(printed.split())

    version = solved.registry.current()
    [compared] = details({"report": version.report.path})["comparisons"]
    splits = version.manifest(["key", "split"]).to_pylist()
    assert (version.number, compared["pictures"], set(compared["gains_alone"])) == (2, 269, {"", "uploads"})
    assert compared["out_of_fold"] > 190
    assert len(version.classifier.out_of_fold()) == sum(row["split"] != "test" for row in splits)

    listed = solved.command("models", "list", "tiny")
    assert "balanced accuracy" in listed and "uploads 100.0% (88.6 to 100.0)" in listed
    row = solved.json("models", "list", "tiny")[-1]
    assert row["score"]["low"] < row["score"]["value"] == row["balanced_accuracy"]


def test_another_backbone_and_a_new_class_are_compared_out_of_fold_too(solved):
    tiny.write_photos(solved.photos, ["yellow"])
    result = solved.run("image.size=24")
    [compared] = details(result)["comparisons"]
    assert (result["version"], compared["pictures"], compared["added"]) == (2, 240, ["yellow"])


def test_a_model_trained_in_steps_is_compared_on_the_test_split(solved):
    [compared] = details(result := solved.run("train.epochs=1", "train.learning_rate=1e-9"))["comparisons"]
    assert (compared["out_of_fold"], compared["pictures"]) == (0, result["metrics"]["pictures"])


@pytest.mark.parametrize("settings", [(), ("train.fine_tune={epochs: 1, learning_rate: 0.001}",)])
def test_the_names_of_files_and_classes_do_not_change_the_model(solved, settings):
    names, choose = {"red": "a", "green": "c", "blue": "b"}, random.Random(0)
    for file in solved.photos.glob("*/*"):
        (folder := solved.folder / "renamed" / names[file.parent.name]).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / f"{choose.random()}.jpg")

    def scores(folder, name):
        result = solved.run(f"name={name}", f"source.folder={folder}", *settings)
        answers = solved.json("predict", name, solved.photos / "red")
        return result["metrics"], [max(each["scores"].values()) for each in answers]

    (metrics, ours), (other_metrics, theirs) = (
        scores(solved.photos, "one"),
        scores(solved.folder / "renamed", "two"),
    )
    assert metrics == other_metrics and ours == pytest.approx(theirs, abs=1e-4)


def test_a_class_that_is_never_found_stops_the_candidate(solved):
    (solved.photos / "crimson").mkdir()
    for number in range(600, 612):
        tiny.picture(("red", "green", "blue")[number % 3], number).save(
            solved.photos / f"crimson/{number}.jpg"
        )
    result = solved.run()
    assert 'it never finds the class "crimson"' in result["verdict"]["reasons"][0]
    assert "crimson" in reasons(accepted := solved.run("promote.min_class_recall.crimson=0"))
    assert accepted["version"] == 2

    card = Path(solved.registry.current().folder.path, "MODEL_CARD.md").read_text()
    assert ", too few to judge | 0.0% (0.0 to " in card
    tiny.write_photos(solved.photos, numbers=[80])
    assert "too few pictures" not in reasons(solved.run("promote.min_class_recall.crimson=0"))


def test_a_warm_start_begins_from_a_head_that_never_saw_validation_and_has_no_folds(solved):
    version = solved.registry.current()
    run = solved.evaluated("model.warm_start={model: tiny}")
    started, shipped = read_head(Output.open(run.output("export"))), read_head(version.files)
    assert all(map(np.array_equal, started, read_head(version.files, WARM_START_HEAD)))
    assert not np.allclose(started[2], shipped[2])

    tiny.write_photos(solved.photos, ["yellow"])  # So its last layer is solved anew.
    assert details(solved.run("model.warm_start={model: tiny}"))["comparisons"][0]["out_of_fold"] == 0


def test_a_sample_does_not_grow_by_the_validation_split(solved):
    [phase] = solved.evaluated("train.max_pictures=30").result("train").summary["training"]["phases"]
    assert phase["batch_size"] == 30


def test_a_version_is_compared_out_of_fold_after_gc_and_its_damaged_predictions_are_named(solved):
    solved.command("gc", "--older-than", 0, "--expire-after", 0)
    tiny.write_photos(solved.photos, numbers=range(80, 86))
    assert details(solved.run())["comparisons"][0]["out_of_fold"] > 190

    (file := solved.version_folder(2) / "out_of_fold.parquet").write_bytes(b"PAR1")
    tiny.write_photos(solved.photos, numbers=range(86, 92))
    stopped = solved.attempt("run", solved.job)
    assert stopped.code == 2 and file.name in str(stopped)
    assert solved.run("promote.override=its files are damaged")["version"] == 3
