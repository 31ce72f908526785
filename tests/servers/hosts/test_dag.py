"""The DAG from photos to a promoted model, with the submitter, the masters and two nodes apart."""

import base64
import io
import json
import re
import sys
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from packaging.utils import canonicalize_name

from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from imagepipeline.inference.releases import Release
from imagepipeline.inference.score import score_source
from imagepipeline.spec import load_job
from imagepipeline_airflow.links import yarn_url
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.outputs import Output
from tests.support import hadoop, hadoop2, tiny
from tests.support.datasets import dataset_of, local_dataset

pytestmark = pytest.mark.timeout(1800)

ON_YARN = {"launcher": "yarn"}


@pytest.fixture(scope="module")
def dag(hosts, cluster, tmp_path_factory):
    """One run of the training DAG, from photos on HDFS."""
    folder, home = tmp_path_factory.mktemp("dag"), Location.parse(f"{hadoop2.HDFS}/user/developer/dag")
    settings = ON_YARN | {"queue": "gpu", "worker": {"instances": 1, "node_label": "GPU"}}
    settings["preprocess"] = {"memory": "13g"}  # No node has room for two.
    job = tiny.write_job(
        folder,
        frozen=False,
        source={"folder": (home / "photos").uri},
        cluster=settings,
        preprocess={"shard_size": 100},
    )
    Location.parse(folder / "photos").copy_to(home / "photos")
    command = [sys.executable, "-m", "imagepipeline_airflow.once", job, "--store", (home / "store").uri]
    log = hosts["edge"].start(folder / "log", *command, **cluster.variables).finish(0)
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
    assert {*re.findall(r"worker-\d is container_\S+ on (node\d)", preprocess)} == {"node1", "node2"}
    assert "tls://10.77." in preprocess
    for log in (train, evaluate):
        assert re.search(r"chief-0 is container_\S+ on node1", log)
        assert re.search(r"worker-0 is container_\S+ on node2", log)
        assert "[chief-0] " in log
        assert "[worker-0] " in log
    assert list(dag.run.result("train").summary["training"]["devices"]) == ["chief-0", "worker-0"]


def test_environments_hold_the_locked_versions_and_only_what_their_stage_needs(dag, hosts, pytestconfig):
    locked = set(
        re.findall(r"^(\S+)==(\S+)", (pytestconfig.rootpath / "requirements.lock").read_text(), re.M)
    )
    folder = dag.run.store / "environments"
    packed = [Output.open(folder / entry.name).summary["packages"] for entry in folder.entries()]
    packed = [{canonicalize_name(name): version for name, version in each.items()} for each in packed]
    heavy = {"apache-airflow-core", "apache-beam", "imagepipeline", "tensorflow"}
    assert sorted(sorted(heavy & set(each)) for each in packed) == [["apache-beam"], ["tensorflow"]]
    assert {pair for each in packed for pair in each.items()} <= locked
    # Three applications ran, and each node unpacked what it needed once and kept nothing else.
    for node in hadoop2.NODES:
        kept = hosts[node].disk / "hadoop/nm-local-dir/usercache/developer"
        assert len(list(kept.glob("filecache/*/environment.tar"))) == 2
        hadoop.wait_until(lambda kept=kept: not list(kept.glob("appcache/*")))


def test_scoring_a_table_in_two_containers_gives_the_rows_of_a_local_run(dag, submit, tmp_path):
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
    log = submit(*command).finish(0)
    assert "[worker-0] " in log.split("YARN application: ")[2]
    assert "YARN application" not in submit(*command).finish(0)

    local = Store.at(tmp_path / "store")
    (dag.run.store / "registry").copy_to(local / "registry")
    settings = load_job(str(job), ["cluster.launcher=local", "cluster.worker.instances=0"])
    score_source(
        Release.of(Registry(local, "tiny").current()),
        settings,
        local,
        Location.parse(tmp_path / "scores.parquet"),
    )
    expected = pq.read_table(tmp_path / "scores.parquet").to_pylist()
    assert [bool(row["error"]) for row in expected].count(True) == 1
    assert pq.read_table(io.BytesIO(out.read_bytes())).to_pylist() == [
        pytest.approx(row, abs=1e-5) for row in expected
    ]
