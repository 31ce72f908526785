"""Today's code on a store that the first release wrote."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tifffile

import imagepipeline
from imagepipeline.artifacts.registry import Registry
from imagepipeline_airflow.reports import serve_report
from imagepipeline_data.records import decode_example, read_records
from imagepipeline_data.storage import Store
from tests.support import tiny
from tests.support.release import TODAY, splits_of
from tests.support.verdicts import details

NOTHING = {"downloaded": 0, "decoded": 0, "embedded": 0}


def weights_of(folder):
    return keras.saving.load_model(Path(folder) / "model.keras").get_weights()


def test_it_lists_predicts_and_exports_as_the_release_did(old, tmp_path):
    for arguments in (("list",), ("list", "tiny")):
        for then, now in zip(old.then("models", *arguments), old.now("models", *arguments), strict=True):
            assert now.items() >= then.items()
    for version, expected in old.predictions.items():
        found = old.now("predict", "tiny", old.probes, "--version", version)
        assert [(each["label"], each["scores"]) for each in found] == [
            (each["label"], pytest.approx(each["scores"], abs=1e-6)) for each in expected
        ]
    old.then("models", "export", "tiny", tmp_path / "then")
    old.now("models", "export", "tiny", tmp_path / "now")
    for file in filter(Path.is_file, (tmp_path / "then").rglob("*")):
        twin = tmp_path / "now" / file.relative_to(tmp_path / "then")
        if file.name == "version.json":
            then, now = (json.loads(each.read_text()) | {"format": None} for each in (file, twin))
            assert now.items() >= then.items()
        elif file.name == "MODEL_CARD.md":
            assert twin.read_text().startswith(file.read_text() + "\n## `model.onnx`")
        else:
            assert twin.read_bytes() == file.read_bytes()

    # Today's export has gained a model.onnx, and the release's own still loads without one.
    for folder, runtime in (("now", "OpenVINO in float32"), ("then", "TensorFlow on the CPU")):
        model = imagepipeline.load(tmp_path / folder)
        assert model.runtime == runtime
        assert [each["scores"] for each in model.predict(each["image"] for each in old.predictions[1])] == [
            pytest.approx(each["scores"], abs=1e-4) for each in old.predictions[1]
        ]


def test_it_resumes_the_unfinished_run_from_its_checkpoint(old):
    results = {
        stage: TODAY.answer("stage", stage, old.unfinished_run) for stage in ("train", "evaluate", "promote")
    }
    assert results["train"]["training"]["phases"][0]["resumed_at_step"] > 0
    assert results["promote"]["version"] == 1
    resumed = old.now("models", "show", "unfinished")["folder"]
    uninterrupted = old.now("models", "show", "tiny", "--version", 2)["folder"]
    assert all(map(np.array_equal, weights_of(resumed), weights_of(uninterrupted)))


def test_it_retrains_with_nothing_decoded_or_embedded_and_no_picture_changing_split(old):
    result = old.now("run", old.job, "--set", "train.epochs=7")
    assert (result["version"], result["work"]) == (3, NOTHING)
    assert splits_of(result) == old.splits

    tiny.write_photos(old.photos, numbers=range(90, 92))
    result = old.now("run", old.job, "--set", "train.epochs=7")
    assert result["work"] == {"downloaded": 0, "decoded": 6, "embedded": 6}
    assert splits_of(result).items() > old.splits.items()


def test_a_run_that_the_release_evaluated_is_judged_by_todays_scores(old):
    detector = "promote.detector={class: red, precision: 0.9, prevalence: 0.01}"
    run = old.then("run", old.job, "--set", detector, "--set", "train.epochs=7", "--until", "evaluate")["run"]
    result = TODAY.answer("stage", "promote", run)
    assert result["version"] == 3
    assert details(result, "metrics.json")["test"]["chance"]["p_value"] < 0.01


def test_tiffs_that_the_release_misread_are_decoded_again_and_nothing_else_is(old, tmp_path):
    for number in range(4):
        bands = np.asarray(tiny.picture("green", 200 + number))
        tags = {"photometric": "minisblack", "planarconfig": "contig"} if number else {"photometric": "rgb"}
        tifffile.imwrite(old.photos / f"green/{number}.tif", bands, **tags)
    assert old.then("run", old.job)["work"]["decoded"] == 4

    result = old.now("run", old.job)

    assert result["work"] == {"downloaded": 0, "decoded": 3, "embedded": 3}
    fresh = TODAY.answer("run", old.job, "--store", tmp_path, "--until", "preprocess")
    assert stored_pictures(result) == stored_pictures(fresh)
    assert old.now("run", old.job)["work"] == NOTHING


def stored_pictures(result):
    found = set()
    for shard in Path(result["dataset"]["uri"]).rglob("*.tfrecord*"):
        with shard.open("rb") as stream:
            found |= {decode_example(record)["image/encoded"][0] for _, record in read_records(stream)}
    assert len(found) == result["dataset"]["images"]
    return found


def test_airflow_serves_its_reports_with_their_files_and_pictures(old):
    store = Store.at(old.store)
    run_id = Registry(store, "tiny").history().promotions[2].run.rpartition("/")[2]
    report = serve_report(store, "tiny", run_id).body.decode()
    assert "Version 2 has been rolled back." in report
    assert 'href="file:' not in report
    for part in ("suspects.csv", "pictures/1"):
        assert f'href="{run_id}/{part}"' in report
        assert serve_report(store, "tiny", run_id, part).status == 200
