"""Whole jobs with the store on HDFS, in environments that are packed once for all of these tests."""

import os
import re
import signal
from pathlib import Path

import pytest

import imagepipeline
from imagepipeline.artifacts.runs import Run
from imagepipeline.review.desk import Desk
from imagepipeline.spec import load_job
from imagepipeline.stages import run_stage
from imagepipeline.stages.ingest import ingest
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.hdfs_calls import TIMEOUT_VARIABLE
from imagepipeline_data.storage.outputs import Output
from tests.support import collages, hadoop, predecessor, tiny
from tests.support.datasets import dataset_of, local_dataset
from tests.support.partitions import score_in_two_processes, write_table
from tests.support.promoters import PromoterTests
from tests.support.reviewing import decide, plant, shown
from tests.support.training import Trained, Workshop

pytestmark = pytest.mark.timeout(1800)

ENVIRONMENTS = Store.at(f"{hadoop.NAME_SERVICE}{hadoop.HOME}/shared")
ON_YARN = {"launcher": "yarn", "environment_store": ENVIRONMENTS.root.uri}
BEAM_ON_THIS_HOST = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
GATED = {"metrics": ["training_hooks:gate"], "log_every_steps": 1}


def cached_environments(node):
    return {
        file.parent
        for folder in hadoop.node_files(node, "filecache")
        for file in folder.glob("environment.tar")
    }


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    """Three training shards, which two workers cannot share evenly, and one for validation."""
    folder = tmp_path_factory.mktemp("workshop")
    return Workshop(folder, preprocess={"shard_size": 30, "runner": BEAM_ON_THIS_HOST})


def held_at_the_gate(start, workshop, store, gate, call, cluster, **train):
    """A submitter whose chief has stopped in the middle of training, until `gate` is removed."""
    cluster = ON_YARN | cluster | {"env": {"GATE": str(gate), "GATE_CALL": call}}
    run = workshop.prepare("plain", **GATED, **train, job={"cluster": cluster}, store=store)
    submitter = start(tiny.command("stage", "train", run.folder))
    hadoop.wait_until(lambda: gate.exists() or submitter.process.poll() is not None)
    assert gate.exists(), submitter.log
    return run, submitter


def test_two_workers_resume_after_a_killed_container_and_end_with_the_weights_of_one(
    workshop, store, start, tmp_path
):
    settings = {
        "optimizer": {"name": "sgd", "momentum": 0.9},
        "epochs": 4,
        "checkpoints": {"every_epochs": 1},
    }
    alone, two = workshop.train("plain", **GATED, **settings), {"worker": {"instances": 1}}
    epoch = alone.curve("step")[0]

    _, first = held_at_the_gate(start, workshop, store, tmp_path / "gate", 2 * epoch - 1, two, **settings)
    cached = cached_environments("cpu")
    os.killpg(os.getpgid(hadoop.worker_of(first.app_id, "worker_0").pid), signal.SIGKILL)
    assert "worker-0 was lost" in first.finish(1).partition("Error: ")[2]

    cluster = ON_YARN | two | {"evaluator": {"instances": 1}}
    run = workshop.prepare("plain", **GATED, **settings, job={"cluster": cluster}, store=store)
    log = start(tiny.command("stage", "train", run.folder)).finish(0)
    together = Trained.of(run)
    assert together.phase["resumed_at_step"] == epoch
    assert "conv_1/kernel" in alone.changed()
    assert together.distance_to(alone) < 1e-5
    assert all(each["seen"] == 4 * each["train"] for each in together.history["coverage"])
    assert "evaluator-0 is container_" in log
    assert cached_environments("cpu") == cached

    staged = [
        {*re.findall(r"train-\d+", line)} for line in re.findall(r"\[(?:chief|worker)-0\] Staged .*", log)
    ]
    assert len(set.union(*staged)) == 3
    assert all(len(own) < 3 for own in staged)


def test_hot_spares_cover_for_a_frozen_and_a_killed_worker(workshop, store, start, tmp_path):
    cluster = {
        "strategy": "sync_parameter_server",
        "spares": 2,
        "worker": {"instances": 3},
        "ps": {"instances": 1},
    }
    run, submitter = held_at_the_gate(start, workshop, store, tmp_path / "gate", 10, cluster, epochs=8)
    hadoop.worker_of(submitter.app_id, "worker_0").suspend()
    os.killpg(os.getpgid(hadoop.worker_of(submitter.app_id, "worker_2").pid), signal.SIGKILL)
    submitter.wait_for("worker-2 was lost")
    (tmp_path / "gate").unlink()
    submitter.finish(0)

    trained = Trained.of(run)
    assert trained.phase["epochs"] == 8
    assert trained.summary["validation"]["accuracy"] > 0.9
    hadoop.wait_until(lambda: not hadoop.processes_of(submitter.app_id))


def test_the_predecessors_model_trains_on_its_own_records_from_its_checkpoint(store, sample_data, tmp_path):
    records = {split: f"{store.root}/{split}.tfrecords" for split in ("train", "eval")}
    job = predecessor.write_job(tmp_path, sample_data, source={"tfrecords": records}, cluster=ON_YARN)
    for uri in records.values():
        Location.parse(tmp_path / Path(uri).name).copy_to(Location.parse(uri))
    result = imagepipeline.run(job, store=store.root.uri, until="train")

    run = Run.open(result["run"])
    assert result["dataset"]["images"] == 96
    assert Output.open(run.output("export")).summary["warm_start"]["loaded"]
    assert result["training"]["validation"]["accuracy"] > 0.9


if os.environ.get("EVERY_WAY"):

    def test_two_workers_train_several_labels_to_a_promoted_model(store, tmp_path):
        cluster = ON_YARN | {"worker": {"instances": 1}}
        job = collages.write_job(
            tmp_path, frozen=False, cluster=cluster, preprocess={"runner": BEAM_ON_THIS_HOST}
        )
        result = imagepipeline.run(job, ["train.epochs=2"], store=store.root.uri)
        assert len(result["training"]["devices"]) == 2
        assert result["version"] == 1 and result["metrics"]["f1"] > 0.9


def test_new_pictures_are_screened_in_a_container(store, tmp_path):
    job = tiny.write_job(tmp_path, preprocess={"runner": BEAM_ON_THIS_HOST})
    assert imagepipeline.run(job, store=store.root.uri)["version"] == 1
    for number in range(500, 520):
        tiny.picture("green", number).save(tmp_path / f"photos/red/{number}.jpg")
    on_yarn = [f"cluster.{name}={value}" for name, value in ON_YARN.items()]
    result = imagepipeline.run(job, on_yarn, store=store.root.uri, until="preprocess")
    assert (result["held_back"], result["dataset"]["images"], result["work"]["embedded"]) == (20, 240, 20)


def test_one_application_hashes_decodes_and_scores_all_partitions(store, tmp_path, caplog):
    imagepipeline.run(tiny.write_job(tmp_path, preprocess=tiny.ONE_WORKER), store=tmp_path / "store")
    Location.parse(tmp_path / "store/registry").copy_to(store / "registry")
    Location.parse(write_table(tmp_path / "table.parquet", range(20))).copy_to(store / "table.parquet")
    with caplog.at_level("INFO", "imagepipeline"):
        score_in_two_processes(store, store / "table.parquet", tmp_path / "out.parquet", ON_YARN)
    assert len(hadoop.application_ids(caplog.text)) == 1


def test_a_review_shows_pictures_on_hdfs_and_keeps_its_decisions_there(store, tmp_path):
    job = tiny.write_job(tmp_path, preprocess={"runner": BEAM_ON_THIS_HOST})
    truth = plant(tmp_path / "photos", [f"red/{number:03d}.jpg" for number in range(4)])
    Location.parse(tmp_path / "photos").copy_to(store / "photos")
    imagepipeline.run(job, on_hdfs := [f"source.folder={store / 'photos'}"], store=store.root.uri)
    desk = Desk(store, "tiny")
    assert all(desk.picture(item["sha1"], "grid") for item in shown(desk, "suspect").values())
    decide(desk, truth)
    labels = {
        row["key"]: row["label"]
        for row in ingest(load_job(str(job), on_hdfs), store)[0].pictures().to_pylist()
    }
    assert labels.items() >= truth.items()


def test_an_outage_in_a_stage_is_retriable_and_the_retry_gives_the_right_dataset(store, start, tmp_path):
    job = tiny.write_job(tmp_path, preprocess={"shard_size": 20, "workers": 1})
    run, _ = ingest(load_job(str(job)), store)
    stage = start(tiny.command("stage", "preprocess", run.folder), env={**os.environ, TIMEOUT_VARIABLE: "10"})
    stage.wait_for("Decoding: 240 of 240")
    with hadoop.frozen(hadoop.ACTIVE_NAMENODE):
        log = stage.finish(1)
    assert "HDFS did not answer within 10 s" in log.splitlines()[-1]
    assert "Traceback" not in log
    assert run.result("preprocess") is None

    run_stage(run, "preprocess")
    assert dataset_of(run) == local_dataset(job, tmp_path)


class TestPromotersOnHdfs(PromoterTests):
    pass
