"""YARN that knows GPU nodes only by their label, and YARN that counts GPUs."""

import re
import sys
from datetime import UTC, datetime

import pytest

from imagepipeline.artifacts.runs import Run
from imagepipeline.spec import Job
from imagepipeline_data.sources.listing import Listing, table_of
from imagepipeline_data.storage.outputs import Output
from tests.support import cheap_tasks, hadoop2, tiny
from tests.support.gpus import stand_in_driver


@pytest.fixture
def describe(cluster, submit, hdfs_store, tmp_path):
    """Launches so many workers with one GPU each, on nodes whose driver shows two."""

    def describe(workers, **variables):
        settings = {
            "launcher": "yarn",
            "queue": "gpu",
            "environment": {"python": sys.executable},
            "env": {"PATH": stand_in_driver(tmp_path / "bin", 2)},
            "worker": {"instances": workers, "gpus": 1, "node_label": "GPU", "memory": "2g"},
        }
        job = {
            "name": "cheap",
            "source": {"folder": "."},
            "code": [cheap_tasks.__file__],
            "cluster": settings,
        }
        run = Run.freeze(hdfs_store, Job.model_validate(job), datetime.now(UTC), Listing(table_of([])))
        command = (sys.executable, "-m", "tests.support.cheap_tasks", run.folder.uri, "describe")
        return submit(*command, PYTHONPATH=hadoop2.ROOT, **variables), cheap_tasks.task_of(
            run, "describe"
        ).output

    return describe


def test_without_a_gpu_resource_containers_on_one_node_get_a_card_each_and_the_log_says_so(describe):
    submitter, output = describe(2)
    assert "WARNING: YARN shows no GPU resource" in submitter.finish(0)
    cards = [each["environ"]["CUDA_VISIBLE_DEVICES"] for each in Output.open(output).summary["processes"]]
    assert sorted(cards) == ["", "0", "1"] and not cards[0]


def test_more_containers_than_cards_fail_with_the_node_and_the_way_out(describe):
    assert "has no GPU of its own. node2 has 2 GPUs, of which 0 are free" in describe(3)[0].finish(1)


def test_where_yarn_counts_gpus_it_is_asked_for_them(describe, cluster, submit, hdfs_store):
    knowing = {"HADOOP_CONF_DIR": f"{cluster.state}/conf-counting-gpus"}
    submitter, output = describe(2, **knowing)
    assert "WARNING" not in submitter.finish(0)
    _, *workers = Output.open(output).summary["processes"]
    assert {each["environ"]["CUDA_VISIBLE_DEVICES"] for each in workers} == {"0", "1"}
    assert "yarn.io/gpu: 1>" in (cluster.state / "master-resourcemanager.log").read_text()

    settings = "--set=cluster={launcher: yarn, chief: {gpus: 3}, gpu_environment: {cuda: false}}"
    doctor = tiny.command("doctor", settings, "--store", hdfs_store.root)
    assert "cluster.chief.gpus is 3, but the largest node that it may run on has 2" in submit(
        *doctor, **knowing
    ).finish(2)
    findings = submit(*doctor).finish(0)
    assert "copy its resource-types.xml" in findings
    assert re.search(r"\d+ packages of [\d,]+ MiB for GPUs", " ".join(findings.split()))
