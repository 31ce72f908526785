"""Today's code on a store that each release wrote."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

import imagepipeline
from imagepipeline.artifacts.registry import Registry
from imagepipeline_airflow.reports import serve_report
from imagepipeline_data.storage import Store
from tests.support import collages, tiny
from tests.support.damage import command
from tests.support.release import (
    FIRST_RELEASE,
    SECOND_RELEASE,
    SECRET,
    readable_files_with,
    splits_of,
    stored_pictures,
)
from tests.support.verdicts import details

NOTHING = {"downloaded": 0, "decoded": 0, "embedded": 0}


def stage(name, run):
    return json.loads(command("stage", name, run, "--json").stdout)


def assert_same_answers(found, expected, tolerance):
    assert [(each["label"], each.get("labels"), each["scores"]) for each in found] == [
        (each["label"], each.get("labels"), pytest.approx(each["scores"], abs=tolerance)) for each in expected
    ]


def made(old):
    """The outputs that cost time to make, and the versions."""
    kinds = ("datasets/*", "exports/*", "trainings/*", "checkpoints/*", "registry/*/versions/*")
    return {folder for kind in kinds for folder in old.store.glob(kind)}


def test_it_lists_and_predicts_as_the_release_did(old):
    for arguments in (("list",), ("list", "tiny")):
        for then, now in zip(old.then("models", *arguments), old.now("models", *arguments), strict=True):
            assert now.items() >= then.items()
    for (name, version), expected in old.predictions.items():
        assert_same_answers(old.now("predict", name, old.probes, "--version", version), expected, 1e-6)
    assert old.now("verify")["problems"] == []


def test_its_exports_load_and_so_do_todays_of_its_versions(old, tmp_path):
    for name in (name for name, version in old.predictions if version == 1):
        then, now, expected = tmp_path / f"{name}-then", tmp_path / f"{name}-now", old.predictions[name, 1]
        old.then("models", "export", name, then)
        old.now("models", "export", name, now)
        facts = [
            json.loads((folder / "version.json").read_text()) | {"format": None} for folder in (then, now)
        ]
        assert facts[1].items() >= facts[0].items()
        for model in map(imagepipeline.load, (then, now)):
            assert_same_answers(model.predict(each["image"] for each in expected), expected, 1e-4)
        assert model.runtime.startswith("OpenVINO")  # Also where the release had no ONNX.


def test_it_resumes_the_unfinished_run_from_its_checkpoint(old):
    results = {name: stage(name, old.unfinished_run) for name in ("train", "evaluate", "promote")}
    assert results["train"]["training"]["phases"][0]["resumed_at_step"] > 0
    assert results["promote"]["version"] == 1
    assert_same_answers(old.now("predict", "unfinished", old.probes), old.predictions["tiny", 2], 1e-4)
    assert readable_files_with(SECRET, old.store) == []


def test_the_unchanged_job_does_no_work_and_makes_no_version(old):
    old.then("models", "rollback", "tiny", "--to", 2)
    before = made(old)
    for job in filter(Path.exists, (old.job, old.collages_job)):
        result = old.now("run", job)
        assert (result["verdict"]["outcome"], result["work"]) == ("unchanged", NOTHING)
    assert made(old) == before


def test_its_rollback_still_bars_the_same_inputs(old):
    for settings in ((), ("--set", "train.fresh_start=true")):
        result = old.now("run", old.job, *settings)
        assert (result["version"], result["current_version"]) == (None, 1)
        assert "version 2, which was rolled back" in " ".join(result["verdict"]["reasons"])
        for photo in (old.photos / "blue").iterdir():  # Another order of batches gives other weights.
            photo.rename(photo.with_stem(f"renamed {photo.stem}"))


@pytest.mark.parametrize("write", ["run", "gc", "rollback", "prune"])
def test_the_first_write_protects_its_secrets_and_loses_none(old, write):
    assert readable_files_with(SECRET, old.store)
    assert SECRET not in json.dumps(old.now("models", "show", "tiny"))
    other = {"run": ("run", old.photos, "--until", "ingest"), "gc": ("gc",)}
    old.now(*other.get(write, ("models", write, "tiny", *(["--to", 2] if write == "rollback" else []))))

    assert readable_files_with(SECRET, old.store) == []
    job, written = (
        Registry(Store.at(old.store), "tiny").current().job_with_secrets(),
        json.loads(old.job.read_text()),
    )
    assert (job.cluster.env, job.params) == (written["cluster"]["env"], written.get("params", {}))
    assert old.now("verify")["problems"] == []
    assert (old.store / "ledgers/tiny/copies/00000001.copy").exists()


@pytest.mark.only_of(SECOND_RELEASE)
def test_a_model_in_int8_with_several_labels_retrains_at_the_cost_of_what_is_new(old):
    folder = old.collages_job.parent
    collages.write_manifest(folder / "labels.csv", collages.write_collages(folder / "collages", range(336)))
    result = old.now("run", old.collages_job)
    assert (result["version"], result["work"]) == (2, {"downloaded": 0, "decoded": 16, "embedded": 16})
    assert imagepipeline.load("collages", store=old.store).runtime == "OpenVINO in int8"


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
    result = stage("promote", run)
    assert result["version"] == 3
    assert details(result, "metrics.json")["test"]["chance"]["p_value"] < 0.01


@pytest.mark.only_of(FIRST_RELEASE)
def test_tiffs_that_the_release_misread_are_decoded_again_and_nothing_else_is(old, tmp_path):
    for number in range(4):
        bands = np.asarray(tiny.picture("green", 200 + number))
        tags = {"photometric": "minisblack", "planarconfig": "contig"} if number else {"photometric": "rgb"}
        tifffile.imwrite(old.photos / f"green/{number}.tif", bands, **tags)
    assert old.then("run", old.job)["work"]["decoded"] == 4

    result = old.now("run", old.job)

    assert result["work"] == {"downloaded": 0, "decoded": 3, "embedded": 3}
    fresh = imagepipeline.run(old.job, store=tmp_path, until="preprocess")
    assert stored_pictures(result) == stored_pictures(fresh)
    assert old.now("run", old.job)["work"] == NOTHING


def test_airflow_serves_its_reports_with_their_files_and_pictures(old):
    store = Store.at(old.store)
    run_id = Registry(store, "tiny").history().promotions[2].run.rpartition("/")[2]
    report = serve_report(store, "tiny", run_id).body.decode()
    assert "Version 2 has been rolled back." in report
    assert 'href="file:' not in report
    for part in ("suspects.csv", "pictures/1"):
        assert f'href="{run_id}/{part}"' in report
        assert serve_report(store, "tiny", run_id, part).status == 200
