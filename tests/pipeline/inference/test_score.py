import csv
import json
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imagepipeline
from imagepipeline.artifacts import layout
from imagepipeline.artifacts.caches import RANKED, encode_prediction, prediction_cache
from imagepipeline.artifacts.classifier import TRAINED_ON
from imagepipeline.artifacts.decisions import Decision, Threshold
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.versions import Version
from imagepipeline.inference.survey import Survey
from imagepipeline.runtime import predictions
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.documents import read_json, read_table
from tests.support import forks, tiny
from tests.support.explanations import assert_finds_the_corner, red_corner

NO_WORK = {"downloaded": 0, "decoded": 0, "embedded": 0}
LENIENT = ("--set", "preprocess.max_rejected=0.1")  # Three of the 43 uploads are bad.


@pytest.fixture
def score(cli, tmp_path):
    def score(source, *options, name="tiny"):
        out = tmp_path / "scores/out.parquet"
        result = json.loads(cli("score", name, source, "--out", out, "--json", *LENIENT, *options))
        return result, pq.read_table(out).to_pylist()

    return score


def test_each_picture_gets_one_row_that_agrees_with_predict(score, cli, uploads, monkeypatch):
    shutil.copy(uploads / "red 100.jpg", uploads / "red copy.jpg")
    monkeypatch.setattr(predictions, "BATCH_ROWS", 7)
    result, rows = score(uploads)

    assert (result["scored"], result["rejected"], result["work"]["embedded"]) == (41, 3, 40)
    assert list(rows[0]) == ["key", "label", "score", "version", "error", "novelty"]
    predicted = json.loads(cli("predict", "tiny", uploads, "--json"))
    for row, each in zip(rows, predicted, strict=True):
        assert row == {
            "key": each["image"].removeprefix(f"{uploads}/"),
            "label": each.get("label"),
            "score": pytest.approx(max(each["scores"].values()), abs=1e-5) if "label" in each else None,
            "version": 1,
            "error": each.get("error"),
            "novelty": pytest.approx(each.get("novelty"), abs=0.002),
        }
        assert row["error"] or row["label"] in row["key"]
    assert Run.open(result["run"]).result("score").summary["scored"] == 41


def test_scoring_again_costs_what_is_new_and_needs_no_tensorflow(score, store, uploads, tmp_path):
    _, rows = score(uploads)
    arguments = [
        "score",
        "tiny",
        uploads,
        "--out",
        tmp_path / "again.parquet",
        "--store",
        store.root,
        "--json",
        *LENIENT,
    ]
    python, *command = tiny.command(*arguments)
    again = subprocess.run([python, "-X", "importtime", *command], capture_output=True, text=True, check=True)
    assert json.loads(again.stdout)["work"] == NO_WORK
    assert (
        "pyarrow" in again.stderr and "tensorflow" not in again.stderr and "apache_beam" not in again.stderr
    )
    assert pq.read_table(tmp_path / "again.parquet").to_pylist() == rows

    tiny.picture("green", 100).save(uploads / "green.jpg")
    assert score(uploads)[0]["work"] == {"downloaded": 0, "decoded": 1, "embedded": 1}


def test_scoring_after_a_head_only_retraining_embeds_nothing(score, job, store, uploads):
    _, before = score(uploads)
    assert imagepipeline.run(job, ["train.epochs=3"], store=store.root.uri)["version"] == 2
    result, after = score(uploads)
    assert result["work"] == NO_WORK and {row["version"] for row in after} == {2}
    assert [row["score"] for row in after] != [row["score"] for row in before]
    assert score(uploads, "--version", 1)[1] == before


def test_two_workers_give_the_rows_of_one_and_embed_each_picture_once(score, store, uploads):
    _, alone = score(uploads)
    (store / "cache/features").remove()
    prediction_cache(store, Registry(store, "tiny").version().classifier).folder.remove()
    result, together = score(uploads, "--set", "cluster.worker.instances=1")
    assert together == alone and result["work"]["embedded"] == 40
    (features,) = (store / "cache/features").entries()
    assert len((store / f"cache/features/{features.name}").entries()) == 2


KILLED_AFTER_ONE_SEGMENT = """
import os, signal
from imagepipeline.cli import main
from imagepipeline_data.cache import SegmentWriter

add = SegmentWriter.add
def add_then_die(writer, sha1, value, **facts):
    add(writer, sha1, value, **facts)
    if "features" in writer._cache.folder.path and len(writer._rows) == 15:
        writer.flush()
        os.kill(os.getpid(), signal.SIGKILL)
SegmentWriter.add = add_then_die
main()
"""


def test_a_killed_scoring_leaves_no_file_and_resumes(score, store, uploads, tmp_path):
    arguments = [
        "score",
        "tiny",
        uploads,
        "--out",
        tmp_path / "scores/out.parquet",
        "--store",
        store.root.uri,
    ]
    killed = forks.python(KILLED_AFTER_ONE_SEGMENT, *arguments)
    assert killed.returncode == -signal.SIGKILL and not list((tmp_path / "scores").iterdir())

    result, rows = score(uploads)
    assert result["work"] == {"downloaded": 0, "decoded": 0, "embedded": 25}
    assert len({row["key"] for row in rows}) == len(rows) == 43


def test_csv_keeps_names_as_text_and_says_unsure(cli, uploads, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Version, "decision", Decision(("blue", "green", "red"), Threshold(label="red", score=1.01))
    )
    (uploads / "red 100.jpg").rename(uploads / '=SUM(1,"é").jpg')
    cli("score", "tiny", uploads, "--out", tmp_path / "out.csv", *LENIENT)
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["key"]: row for row in csv.DictReader(file)}
    assert rows['\'=SUM(1,"é").jpg']["label"] == "unsure" and len(rows) == 43
    assert (
        rows["deeper/blue 100.png"]["label"] == "blue" and float(rows["deeper/blue 100.png"]["score"]) > 0.4
    )
    assert rows["empty.jpg"]["label"] == rows["empty.jpg"]["score"] == "" and rows["empty.jpg"]["error"]


def test_too_many_bad_pictures_fail_and_keep_the_old_file(score, cli, store, uploads, tmp_path):
    score(uploads)
    before = (out := tmp_path / "scores/out.parquet").read_bytes()
    with pytest.raises(UserError, match=r"(?s)3 of 43 pictures.*preprocess\.max_rejected.*page\.jpg"):
        cli("score", "tiny", uploads, "--out", out)
    assert list(out.parent.iterdir()) == [out] and out.read_bytes() == before
    assert len(list(layout.SCORING_PAGES.find(store))) == 1


def test_a_job_that_allows_nothing_but_bad_pictures_gets_their_rows_and_no_word_on_drift(score, tmp_path):
    (tmp_path / "list.csv").write_text("path\nabsent.jpg\n")
    result, (row,) = score(tmp_path / "list.csv", "--set", "preprocess.max_rejected=1")
    assert (result["scored"], result["rejected"]) == (0, 1) and "does not exist" in row["error"]
    assert result["drift"] is None and "No drift" not in Path(result["page"]).read_text()


def edited(file, change):
    if file.suffix == ".parquet":
        table = pq.read_table(file)
        rows = pa.Table.from_pylist([change(row) for row in table.to_pylist()])
        pq.write_table(rows.replace_schema_metadata(table.schema.metadata), file)
        return
    rows = [change(row) for row in csv.DictReader(file.read_text().splitlines())]
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([rows[0], *(row.values() for row in rows)])


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_only_an_unchanged_file_of_scores_is_replaced(cli, store, uploads, tmp_path, name):
    def score():
        cli("score", "tiny", uploads, "--out", out, *LENIENT)

    def is_refused():
        before, runs = out.read_bytes(), list(layout.RUNS.find(store))
        with pytest.raises(UserError, match="did not write it or it has been changed"):
            score()
        return out.read_bytes() == before and list(layout.RUNS.find(store)) == runs

    (out := tmp_path / name).write_text(
        "key,label,suggested,score,path,sha1\r\na.jpg,red,red,0.5,/a.jpg,0\r\n"
    )
    assert is_refused()
    out.write_text("")
    score()
    written = out.read_bytes()
    changes = [
        lambda row: row | {"checked": "yes"},
        lambda row: row | {"label": row["label"] or "red"},
        lambda row: row | {"label": "green"} if row["key"] == "red 100.jpg" else row,
    ]
    # The receipt outlasts the run. Earlier releases left a run and no receipt. Another store has neither.
    for forgotten, noticed in (
        (["runs"], changes),
        (["cache/receipts"], changes),
        (["runs", "cache/receipts"], changes[:2]),
    ):
        for folder in forgotten:
            (store / folder).remove()
        for change in noticed:
            edited(out, change)
            assert is_refused()
            out.write_bytes(written)
        score()
    assert [kept.read_bytes() for kept in tmp_path.glob(f"{name}.*.old")] == [written]

    out = Path(shutil.copy(out, tmp_path / f"round-{name}"))
    edited(out, changes[-1])
    assert is_refused()


def test_labels_that_are_added_during_the_scoring_are_kept(cli, uploads, tmp_path, monkeypatch):
    out, add = tmp_path / "out.csv", Survey.add
    monkeypatch.setattr(Survey, "add", lambda *given: (out.write_text("key,label"), add(*given)))
    with pytest.raises(UserError, match="did not write it"):
        cli("score", "tiny", uploads / "deeper", "--out", out)
    assert out.read_text() == "key,label"


def test_a_bad_out_is_refused_before_any_work_and_nothing_is_lost(cli, store, uploads, tmp_path):
    (manifest := uploads / "list.csv").write_text("path\nred 100.jpg\n")
    (tmp_path / "folder.csv").mkdir()
    for out, message in [
        (tmp_path / "out.xlsx", r"must end in \.parquet or \.csv"),
        (tmp_path / "folder.csv", "is a folder"),
        (manifest / "out.csv", "cannot be written"),
        (manifest, "is part of the job"),
    ]:
        with pytest.raises(UserError, match=message):
            cli("score", "tiny", manifest, "--out", out)
    assert manifest.read_text() == "path\nred 100.jpg\n" and len((store / "runs").entries()) == 1


def test_out_never_replaces_a_stored_file_or_the_training_jobs_manifest(cli, job, store, uploads, tmp_path):
    rows = [f"{file},{file.parent.name}\n" for file in sorted(job.parent.glob("photos/*/*"))]
    (manifest := tmp_path / "labels.csv").write_text("".join(["path,label\n", *rows]))
    imagepipeline.run(
        job, ["name=listed", f"source={{folder: null, manifest: {manifest}}}"], store=store.root.uri
    )
    (tmp_path / "link").symlink_to(store.root.path)
    ledger = "ledgers/tiny/00000001.parquet"
    version = Registry(store, "tiny").version().folder
    for out in (
        manifest,
        store / ledger,
        tmp_path / "link" / ledger,
        job.parent / "store" / ledger,
        version / "manifest.parquet",
    ):
        before = out.read_bytes()
        with pytest.raises(UserError, match=r"among the files of a store|part of the job that trains listed"):
            cli("score", "listed", uploads, "--out", out)
        assert out.read_bytes() == before


def test_with_many_classes_the_likeliest_twenty_are_kept():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(200)).astype("float32")
    ranked = np.frombuffer(encode_prediction(probabilities, None), RANKED)
    assert ranked["score"].tolist() == sorted(probabilities, reverse=True)[:20]
    assert np.array_equal(probabilities[ranked["class"]], ranked["score"])


def test_a_fine_tuned_model_scores_without_the_feature_cache(score, job, store, uploads):
    overrides = ["name=tuned", "train.fine_tune={epochs: 1}"]
    assert imagepipeline.run(job, overrides, store=store.root.uri)["version"] == 1
    result, rows = score(uploads, name="tuned")
    assert Registry(store, "tuned").version().classifier.backbone_key is None
    assert result["work"]["embedded"] == 40 and all(
        row["error"] or row["label"] in row["key"] for row in rows
    )
    assert_has_features(score, uploads, imagepipeline.load("tuned", store=store.root.uri), embedded=40)
    [explanation] = imagepipeline.load("tuned", store=store.root.uri).explain(red_corner())
    assert_finds_the_corner(explanation)
    assert len(explanation["neighbours"]) == 5


def assert_has_features(score, uploads, model, embedded):
    _, plain = score(uploads, name=model.name)
    result, rows = score(uploads, "--with-features", name=model.name)
    features = {row["key"]: row.pop("features") for row in rows}
    assert rows == plain and result["work"]["embedded"] == embedded
    assert [features[row["key"]] for row in rows if row["error"]] == [None] * 3
    keys = [row["key"] for row in rows if not row["error"]]
    assert [features[key] for key in keys] == model.embed(uploads / key for key in keys).tolist()
    assert score(uploads, "--with-features", name=model.name)[0]["work"] == NO_WORK


def test_with_features_adds_what_embed_gives_from_the_cache(score, cli, store, uploads, monkeypatch):
    monkeypatch.setattr(predictions, "BATCH_ROWS", 7)
    model = imagepipeline.load("tiny", store=store.root.uri)
    assert_has_features(score, uploads, model, embedded=0)
    shutil.rmtree(store.root.path + "/cache/features")
    assert_has_features(score, uploads, model, embedded=40)
    with pytest.raises(UserError, match="needs a Parquet file"):
        cli("score", "tiny", uploads, "--out", uploads / "scores.csv", "--with-features")


def test_a_warm_start_from_a_version_or_a_run_carries_its_weights_and_pictures(job, store, tmp_path):
    def export(*overrides):
        run = Run.open(imagepipeline.run(job, overrides, store=store.root.uri, until="export")["run"])
        return run, read_json(run.output("export") / "warm_start.json")

    version = Registry(store, "tiny").version()
    (first_run,) = (store / "runs/tiny").entries()
    for origin in ("{model: tiny}", store / f"runs/tiny/{first_run.name}"):
        run, listed = export(f"model.warm_start={origin}")
        assert len(listed["loaded"]) == 4 and not listed["skipped"]
        assert read_table(run.output("export") / TRAINED_ON) == version.classifier.trained_on()

    others = tiny.write_photos(tmp_path / "others", ("red", "green", "yellow"), range(12))
    run, listed = export("name=other", f"source.folder={others}", "model.warm_start={model: tiny}")
    assert run.job.model.warm_start.version == 1
    assert listed["skipped"] == dict.fromkeys(["dense/kernel", "dense/bias"], "the origin has other classes")
    assert run.result("export").summary["model"]["backbone_key"] == version.classifier.backbone_key
