"""What an operator does after a store is damaged, and what comes of it. tests/damage tries every file."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imagepipeline.artifacts.registry import Registry
from imagepipeline_data.storage.store import Store
from tests.support import stores, tiny
from tests.support.damage import WAYS, damage, overwrite

ANOTHER = "train.epochs=7"
ALL_GARBAGE = ("gc", "--older-than", 0, "--expire-after", 0)


def refusal(project, *arguments):
    ended = project.attempt(*arguments)
    assert ended.code == 2, ended
    return ended.stderr


def test_zeroed_features_are_made_again_with_a_warning_and_change_no_label(project, tmp_path, caplog):
    def labels():
        project.command("score", "tiny", project.photos, "--out", tmp_path / "out.parquet")
        return pq.read_table(tmp_path / "out.parquet")["label"].to_pylist()

    expected = labels()
    (project.store / "predictions").remove()
    segment = max(stores.glob(project.store.root, "cache/features/*/*"), key=lambda file: file.stat().size)
    overwrite(segment, 0, bytes(2400))
    assert labels() == expected
    assert f"{segment} is damaged" in caplog.text
    assert project.file("damaged/*/*").name == segment.name


def test_a_flipped_bit_in_a_shard_changes_no_weight(project, caplog):
    def weights(name):
        project.run(f"name={name}", "train.fine_tune={epochs: 1}", "train.fresh_start=true")
        return Registry(project.store, name).current().classifier.weights

    expected = weights("control")
    shard = damage(project.file("datasets/*/train-*.tfrecord"), "flipped")
    assert weights("again") == expected
    assert f"{shard} is damaged" in caplog.text


@pytest.mark.parametrize("lost", ["history/00000002.json", "history/**/00000002.*", "history/**/*.*"])
def test_gc_deletes_no_version_whose_history_is_lost(project, lost):
    project.run(ANOTHER)
    expected = project.json("predict", "tiny", project.photos / "red/000.jpg")
    registry = project.file("registry/tiny")
    backup = stores.copy(registry / "history", project.folder / "backup")
    for file in stores.glob(registry, lost):
        file.remove()
    for _ in range(2):
        assert project.attempt(*ALL_GARBAGE).code == 0
    assert f"{registry}/history/0000000" in refusal(
        project, "predict", "tiny", project.photos / "red/000.jpg"
    )
    stores.copy(backup, registry / "history")
    assert project.json("predict", "tiny", project.photos / "red/000.jpg") == expected
    assert project.attempt("verify").code == 0


def test_a_gap_in_a_ledger_is_named_and_repaired_from_its_copy(project):
    tiny.write_photos(project.photos, numbers=[80])
    dataset = project.json("run", project.job)["dataset"]
    entry = damage(project.file("ledgers/tiny/00000001.parquet"), "removed")
    message = refusal(project, "run", project.job)
    assert f"{entry} is missing" in message and "verify --repair" in message
    assert str(entry) in project.attempt("doctor", project.job).stdout
    assert project.attempt("verify", "tiny", "--repair").code == 0
    assert project.json("run", project.job)["dataset"] == dataset


def test_a_ledger_that_is_lost_for_good_has_a_last_resort(project):
    (project.store / "ledgers/tiny").remove()
    assert "promote.override" in refusal(project, "run", project.job, "--set", ANOTHER)
    assert project.run(ANOTHER, "promote.override=the ledger was lost")["version"] == 2


def test_a_damaged_history_stops_only_its_own_model(project):
    project.run("name=other")
    entry = damage(project.file("registry/other/history/00000001.json"), "cut")
    listed = project.attempt("models", "list", "--json")
    assert [row["name"] for row in json.loads(listed.stdout)] == ["tiny"]
    assert str(entry) in listed.stderr
    assert project.attempt(*ALL_GARBAGE).code == 0
    assert project.run(ANOTHER)["version"] == 2
    partial = project.attempt("models", "using", "red/000.jpg")
    assert "tiny" in partial.stdout and str(entry) in partial.stderr and partial.code == 2
    assert (project.attempt("verify", "tiny").code, project.attempt("verify").code) == (0, 1)
    assert project.attempt("verify", "--repair").code == 0
    assert project.json("predict", "other", project.photos / "red/000.jpg")[0]["label"] == "red"


@pytest.mark.parametrize("way", ["emptied", "cut"])
def test_a_damaged_version_is_not_exported_kept_as_fine_or_rolled_back_to(project, tmp_path, way):
    model = damage(project.version_folder(1) / "head.npz", way)
    assert str(model) in refusal(project, "models", "export", "tiny", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert str(model) in refusal(project, "run", project.job)

    assert project.run("promote.override=version 1 is damaged")["version"] == 2
    assert str(model) in refusal(project, "models", "rollback", "tiny", "--to", 1)
    assert project.attempt("models", "export", "tiny", tmp_path / "out", "--forms=onnx").code == 0


def test_a_damaged_model_predicts_nothing(project):
    model = damage(project.version_folder(1) / "head.onnx", "flipped")
    assert str(model) in refusal(project, "predict", "tiny", project.photos / "red/000.jpg")


def test_an_override_gets_past_a_damaged_baseline_for_good(project):
    project.run(ANOTHER)
    model = damage(project.version_folder(1) / "head.onnx", "flipped")
    project.command(*ALL_GARBAGE)
    assert str(model) in refusal(project, "run", project.job, "--set", "train.epochs=8")
    assert project.run("train.epochs=8", "promote.override=the baseline is damaged")["version"] == 3
    assert project.run("train.epochs=9")["version"] == 4


def test_a_store_that_was_moved_is_whole_and_goes_on(project, tmp_path):
    moved = stores.copy(project.store.root, tmp_path / "elsewhere")
    project.store.root.remove()
    project.store = Store(moved)
    assert project.json("verify")["ok"]
    result = project.json("run", project.job, "--set", ANOTHER)
    assert (result["version"], sum(result["work"].values())) == (2, 0)


def test_a_table_and_a_manifest_in_one_file_keep_apart_and_their_notes_are_made_again(project):
    files = sorted(project.photos.glob("*/*.jpg"))
    rows = {"path": list(map(str, files)), "label": [file.parent.name for file in files]}
    pq.write_table(
        pa.table(rows | {"image": [file.read_bytes() for file in files]}), project.folder / "t.parquet"
    )

    def images(kind):
        source = f"source={{folder: null, {kind}: {project.folder}/t.parquet}}"
        return project.json("run", project.job, "--set", source, "--until", "preprocess")["dataset"]["images"]

    assert [images("table"), images("manifest")] == [240, 240]
    for way in WAYS:
        damage(project.file("cache/scans/*/*"), way)
        assert images("table") == 240
