"""Today's code on a store that each release wrote."""

import functools
import http.server
import json
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import imagepipeline
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from imagepipeline.review.desk import Desk
from imagepipeline_airflow.reports import serve_report
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.storage import Store
from tests.support import collages, tiny
from tests.support.damage import command
from tests.support.explanations import assert_finds_the_corner, red_corner
from tests.support.exports import (
    RECORDS,
    assert_commands_answer,
    assert_holds_no_records,
    assert_onnx_is_int8,
    assert_same_answers,
    contents,
)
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


def test_its_last_run_can_be_reviewed(old):
    desk = Desk(Store.at(old.store), "tiny")
    classes = dict(desk.overview()["classes"])
    assert classes.keys() == {"red", "green", "blue"} and desk.picture(classes["red"][0], "small")


def test_its_versions_are_explained_and_compared(old, tmp_path):
    red_corner().save(corner := tmp_path / "corner.png")
    old.then("models", "export", "tiny", tmp_path / "exported")
    [stored], [exported] = (old.now("explain", each, corner) for each in ("tiny", tmp_path / "exported"))
    assert_finds_the_corner(stored)
    assert_finds_the_corner(exported)
    assert (len(stored["neighbours"]), exported["neighbours"]) == (5, [])
    for name, version in old.predictions:
        explained = old.now("explain", name, old.probes, "--version", version)
        assert_same_answers(explained, old.predictions[name, version], 1e-6)
    found = old.now("models", "diff", "tiny", 1, 2)
    assert (found["compared"], found["data"]["added"]) == (list(old.splits.values()).count("test"), 30)


def test_its_exports_load_and_so_do_todays_of_its_versions(old, tmp_path, monkeypatch):
    # On the random backbone of `collages`, rounding decides a few labels. That would leave out every form.
    monkeypatch.setattr("imagepipeline.packaging.forms._LEAST_AGREEMENT", 0.9)
    for name in (name for name, version in old.predictions if version == 1):
        then, now, expected = tmp_path / f"{name}-then", tmp_path / f"{name}-now", old.predictions[name, 1]
        old.then("models", "export", name, then)
        old.now("models", "export", name, now)
        anew = {"format": None, "agreement": None}
        facts = [json.loads((folder / "version.json").read_text()) | anew for folder in (then, now)]
        assert facts[1].items() >= facts[0].items()
        for model in map(imagepipeline.load, (then, now)):
            assert_same_answers(model.predict(each["image"] for each in expected), expected, 1e-4)
        assert model.runtime.startswith("OpenVINO")  # Also where the release had no ONNX.
        for folder in (then, now):
            assert_commands_answer(folder, old.probes, expected, tmp_path / "store", 1e-4)
        assert_holds_no_records(now, old.folder)
        assert (now / "model.onnx").exists()
        if name == "collages":
            assert_onnx_is_int8(now)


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
        for photo in (old.photos / "blue").iterdir():  # Their order changes, and so the weights.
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
    assert details(result)["comparisons"][0]["out_of_fold"] > 250  # The release stored no such predictions.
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


@pytest.mark.only_of(SECOND_RELEASE)
def test_its_model_keeps_its_crop_its_scale_and_its_blanks_and_a_new_one_does_not(release, store, tmp_path):
    def write(numbers):
        for number in numbers:
            for colour in ("red", "green"):
                strip = np.uint16(tiny.picture(colour, number, (96, 32))) * 64
                tifffile.imwrite(tmp_path / f"photos/{colour}/{number:03d}.jpg", strip, photometric="rgb")
            Image.new("L", (96, 32 + number), 255).save(tmp_path / f"photos/blue/{number:03d}.jpg")

    job, root = tiny.write_job(tmp_path, promote={"min_test_pictures": 10}), store.root.uri
    write(range(80))
    assert release.answer("run", job, "--store", root)["version"] == 1

    result = imagepipeline.run(job, store=root)
    assert (result["verdict"]["outcome"], result["work"]) == ("unchanged", NOTHING)
    write(range(80, 100))
    result = imagepipeline.run(job, store=root)
    assert (result["work"]["decoded"], result["dataset"]["rejected"]) == (60, 0)
    assert Run.open(result["run"]).job.image == Recipe(size=tiny.SIZE)

    with pytest.raises(imagepipeline.UserError, match='pictures of "blue" are blank'):
        imagepipeline.run(job, ["name=new", "image.resize=crop", "image.range=[0, 65535]"], store=root)
    recipe = Run.open(imagepipeline.run(job, ["name=new"], store=root, until="ingest")["run"]).job.image
    assert recipe.resize == "stretch" and recipe.range[1] < 20000


def test_airflow_serves_its_reports_with_their_files_and_pictures(old):
    store = Store.at(old.store)
    run_id = Registry(store, "tiny").history().promotions[2].run.rpartition("/")[2]
    report = serve_report(store, "tiny", run_id).body.decode()
    assert "Version 2 has been rolled back." in report
    assert 'href="file:' not in report
    for part in ("suspects.csv", "pictures/1"):
        assert f'href="{run_id}/{part}"' in report
        assert serve_report(store, "tiny", run_id, part).status == 200


@pytest.mark.only_of(SECOND_RELEASE)
def test_the_records_of_its_versions_are_exported_without_the_credentials_in_their_urls(old, tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=old.photos)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        rows = (
            f"{site}/{file.relative_to(old.photos)}?token={SECRET},{file.parent.name}"
            for file in sorted(old.photos.glob("*/0*.jpg"))
        )
        (tmp_path / "urls.csv").write_text("\n".join(["url,label", *rows]))
        job = json.loads(old.job.read_text()) | {"source": {"manifest": str(tmp_path / "urls.csv")}}
        (old.folder / "web.yaml").write_text(json.dumps(job))
        old.then("run", old.folder / "web.yaml")
        server.shutdown()
    old.then("models", "export", "web", tmp_path / "then")
    old.now("models", "export", "web", tmp_path / "now", "--with-records", "--forms=onnx")

    assert SECRET.encode() in contents(tmp_path / "then")["attribution.csv"]
    files = contents(tmp_path / "now")
    assert files.keys() >= RECORDS and f"{site}/red/000.jpg".encode() in files["attribution.csv"]
    assert [name for name, data in files.items() if SECRET.encode() in data] == []


# The release took any failure of ONNX Runtime's write for a model that does not convert.
FAILING_WRITE = """
import sys, onnxruntime, imagepipeline

def fail(*arguments, **options):
    raise RuntimeError("INVALID_PROTOBUF : Protobuf serialization failed")

onnxruntime.InferenceSession = fail
imagepipeline.run(sys.argv[1], store=sys.argv[2])
"""


@pytest.mark.only_of(SECOND_RELEASE)
def test_a_failed_write_that_it_stored_as_a_refusal_heals(release, store, tmp_path):
    job, root = tiny.write_job(tmp_path), store.root.uri
    done = release.python("-c", FAILING_WRITE, job, root, env={"ORT_DISABLE_TELEMETRY": "1"})
    assert done.returncode == 0 and "INVALID_PROTOBUF" in done.stderr, done.stderr
    assert imagepipeline.load("tiny", store=root).runtime == "TensorFlow on the CPU"

    assert imagepipeline.run(job, store=root)["verdict"]["outcome"] == "unchanged"
    assert imagepipeline.load("tiny", store=root).runtime == "OpenVINO in float32"
    for _ in range(2):  # The version comes to share its backbone, and then loses its copies.
        assert command("gc", "--older-than", 0, "--store", root).code == 0
        assert imagepipeline.load("tiny", store=root).runtime == "OpenVINO in float32"
    assert command("models", "export", "tiny", tmp_path / "out", "--forms=onnx", "--store", root).code == 0
    assert (tmp_path / "out/model.onnx").exists()
    assert imagepipeline.run(job, ["model.precision=int8"], store=root)["version"] == 2


def copies_in(old):
    names = ("*.keras", "model.onnx", "int8/*", "saved_model/**/*")
    found = (file for name in names for file in old.store.glob(f"registry/*/versions/*/{name}"))
    return {file: file.stat().st_size for file in found if file.is_file()}


def assert_predicts_as_then(old):
    for (name, version), expected in old.predictions.items():
        assert_same_answers(old.now("predict", name, old.probes, "--version", version), expected, 1e-6)
    assert old.now("verify")["problems"] == []


@pytest.mark.only_of(SECOND_RELEASE)
def test_gc_frees_its_versions_copies_of_a_stored_backbone_and_nothing_else_changes(old, tmp_path):
    def freed(*options):
        garbage = old.now("gc", "--older-than", 0, "--expire-after", 0, *options)["garbage"]
        return sum(each["size"] for each in garbage if "/versions/" in each["path"])

    def warm_export():
        started = old.now("run", old.job, "--set", "model.warm_start={model: tiny}", "--until", "export")
        return Run.open(started["run"]).output("export")

    copies = copies_in(old)
    assert freed("--dry-run") == 0  # No backbone is stored yet.
    for job in (old.job, old.collages_job):
        old.now("run", job)
    before = warm_export()
    assert freed("--dry-run") == sum(copies.values())
    assert not list(old.store.glob("registry/*/versions/*/head.npz"))

    old.now("gc")  # A reader may still hold the summary that lists them.
    assert copies_in(old) == copies and len(list(old.store.glob("registry/*/versions/*/head.npz"))) == 3
    stored = next(old.store.glob("registry/@backbones/int8-*/int8/*.bin"))
    aside = stored.rename(tmp_path / "aside")
    assert freed("--dry-run") == sum(size for file, size in copies.items() if "collages" not in file.parts)
    aside.rename(stored)
    assert (freed(), copies_in(old)) == (sum(copies.values()), {})

    assert_predicts_as_then(old)
    assert warm_export() == before
    exported = old.now("models", "export", "tiny", tmp_path / "out")
    assert exported["forms"] == ["onnx", "saved_model", "keras"]
    assert old.now("models", "export", "collages", tmp_path / "int8", "--forms=keras")["version"] == 1
    again = old.now("run", old.collages_job)  # Its training has gone, so today's trainer makes another.
    assert (again["version"], again["work"]) == (2, NOTHING)


@pytest.mark.only_of(SECOND_RELEASE)
def test_a_gc_that_is_stopped_before_it_replaces_a_summary_loses_nothing(old, monkeypatch):
    def replace_but_no_summary(store, target, data, **options):
        if target.name == "summary.json":
            raise InterruptedError
        replace(store, target, data, **options)

    old.now("run", old.job)
    copies, replace = copies_in(old), Store.replace
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Store, "replace", replace_but_no_summary)
        old.now("gc", "--older-than", 0, "--expire-after", 0)
    assert copies_in(old) == copies and list(old.store.glob("registry/tiny/versions/*/head.npz"))
    assert_predicts_as_then(old)

    old.now("gc", "--older-than", 0, "--expire-after", 0)
    assert {file.relative_to(old.store).parts[1] for file in copies_in(old)} == {"collages"}
    assert_predicts_as_then(old)
