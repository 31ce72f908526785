"""Whole jobs with the store on HDFS, in environments that are packed once for all of these tests."""

import base64
import io
import json
import os
import re
import secrets
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from packaging.utils import canonicalize_name

import imagepipeline
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from imagepipeline.inference.score import score_source
from imagepipeline.spec import load_job
from imagepipeline.stages import run_stage
from imagepipeline.stages.ingest import ingest
from imagepipeline_airflow.links import yarn_url
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.hdfs_calls import TIMEOUT_VARIABLE
from imagepipeline_data.storage.outputs import Output
from tests.support import hadoop, predecessor, tiny
from tests.support.promoters import PromoterTests
from tests.support.training import Trained, Workshop

pytestmark = pytest.mark.timeout(1800)

ENVIRONMENTS = Store.at(f"{hadoop.NAME_SERVICE}{hadoop.HOME}/shared")
ON_YARN = {"launcher": "yarn", "environment_store": ENVIRONMENTS.root.uri}
BEAM_ON_THIS_HOST = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
GATED = {"metrics": ["training_hooks:gate"], "log_every_steps": 1}


def dataset_of(run):
    """What a reader of the dataset sees: the manifest's rows and each shard's bytes."""
    folder = run.output("preprocess")
    rows = pq.read_table(io.BytesIO((folder / "manifest.parquet").read_bytes())).to_pylist()
    shards = {name: (folder / name).read_bytes() for name, _ in folder.walk() if name.endswith(".tfrecord")}
    return [(row["key"], row["label"], row["split"]) for row in rows], shards


def local_dataset(job, folder):
    result = imagepipeline.run(job, ["cluster.launcher=local"], store=folder / "local", until="preprocess")
    return dataset_of(Run.open(result["run"]))


def cached_environments(node):
    return {
        file.parent
        for folder in hadoop.node_files(node, "filecache")
        for file in folder.glob("environment.tar")
    }


@pytest.fixture(scope="module")
def dag(tmp_path_factory):
    """One run of the training DAG, from photos on HDFS."""
    folder = tmp_path_factory.mktemp("dag")
    home = Location.parse(f"{hadoop.NAME_SERVICE}{hadoop.HOME}/tests/{secrets.token_hex(4)}")
    cluster = ON_YARN | {"queue": "gpu", "worker": {"instances": 1, "node_label": "GPU"}}
    job = tiny.write_job(
        folder, source={"folder": (home / "photos").uri}, cluster=cluster, preprocess={"shard_size": 100}
    )
    Location.parse(folder / "photos").copy_to(home / "photos")
    command = [sys.executable, "-m", "imagepipeline_airflow.once", job, "--store", (home / "store").uri]
    airflow = hadoop.Submitter(command, folder / "log")
    try:
        log = airflow.finish(0)
    finally:
        airflow.process.terminate()
    (run,) = (home / "store/runs/tiny").entries()
    return SimpleNamespace(job=job, home=home, log=log, run=Run.open(f"{home}/store/runs/tiny/{run.name}"))


def test_the_dag_promotes_a_model_from_the_dataset_that_a_local_run_makes(dag, tmp_path):
    assert dag.run.result("promote").summary["version"] == 1
    assert dag.run.result("evaluate").summary["metrics"]["accuracy"] > 0.9
    rows, shards = dataset_of(dag.run)
    assert (len(rows), len(shards)) == (240, 4)
    assert (rows, shards) == local_dataset(dag.job, tmp_path)


def test_each_stage_is_an_application_whose_link_and_progress_reach_airflow(dag, driver):
    assert len([line for line in dag.log.splitlines() if yarn_url(line)]) == 3
    reports = [driver.application_report(app_id) for app_id in hadoop.application_ids(dag.log)]
    assert [report.name for report in reports] == ["tiny preprocess", "tiny train", "tiny evaluate"]
    assert {str(report.final_status) for report in reports} == {"SUCCEEDED"}
    preprocess, train, evaluate = dag.log.split("YARN application: ")[1:]
    assert {*re.findall(r"\[(worker-\d)\] Decoding", preprocess)} == {"worker-0", "worker-1"}
    assert "tls://" in preprocess
    for log in (train, evaluate):
        assert re.search(f"chief-0 is container_\\S+ on {hadoop.NODE_PAGES['cpu']}", log)
        assert re.search(f"worker-0 is container_\\S+ on {hadoop.NODE_PAGES['gpu']}", log)
        assert "[chief-0] " in log
        assert "[worker-0] " in log
    assert list(dag.run.result("train").summary["training"]["devices"]) == ["chief-0", "worker-0"]


def test_environments_hold_the_locked_versions_and_only_what_their_stage_needs(dag, pytestconfig):
    locked = set(
        re.findall(r"^(\S+)==(\S+)", (pytestconfig.rootpath / "requirements.lock").read_text(), re.M)
    )
    folder = ENVIRONMENTS / "environments"
    packed = [Output.open(folder / entry.name).summary["packages"] for entry in folder.entries()]
    packed = [{canonicalize_name(name): version for name, version in each.items()} for each in packed]
    heavy = {"apache-airflow-core", "apache-beam", "imagepipeline", "tensorflow"}
    assert sorted(sorted(heavy & set(each)) for each in packed) == [["apache-beam"], ["tensorflow"]]
    assert {pair for each in packed for pair in each.items()} <= locked
    # Three applications ran, and each node unpacked what it needed once and kept nothing else.
    assert [len(cached_environments(node)) for node in ("cpu", "gpu")] == [2, 1]
    hadoop.wait_until(lambda: not hadoop.node_files("cpu", "appcache") + hadoop.node_files("gpu", "appcache"))


def test_scoring_a_table_in_two_containers_gives_the_rows_of_a_local_run(dag, start, tmp_path):
    files = sorted(tiny.write_photos(tmp_path / "new", numbers=range(100, 110)).rglob("*.jpg"))
    contents = [*(file.read_bytes() for file in files), b"not a picture"]
    images = [{"image_bytes_b64": base64.b64encode(content).decode()} for content in contents]
    with (dag.home / "images.parquet").create() as stream:
        pq.write_table(pa.table({"key": [str(at) for at in range(len(images))], "image": images}), stream)
    table = {
        "path": f"{dag.home}/images.parquet",
        "columns": {"image": "image.image_bytes_b64", "key": "key"},
    }
    job = tmp_path / "uploads.yaml"
    job.write_text(
        json.dumps({"source": {"table": table}, "cluster": ON_YARN | {"worker": {"instances": 1}}})
    )

    out = dag.home / "scores.parquet"
    command = tiny.command("score", "tiny", job, "--out", out, "--store", dag.run.store.root)
    log = start(command).finish(0)
    assert "[worker-0] " in log.split("YARN application: ")[2]
    assert "YARN application" not in start(command).finish(0)

    local = Store.at(tmp_path / "store")
    (dag.run.store / "registry").copy_to(local / "registry")
    settings = load_job(str(job), ["cluster.launcher=local", "cluster.worker.instances=0"])
    score_source(
        Registry(local, "tiny").current(), settings, local, Location.parse(tmp_path / "scores.parquet")
    )
    expected = pq.read_table(tmp_path / "scores.parquet").to_pylist()
    assert [bool(row["error"]) for row in expected].count(True) == 1
    assert pq.read_table(io.BytesIO(out.read_bytes())).to_pylist() == [
        pytest.approx(row, abs=1e-5) for row in expected
    ]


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
