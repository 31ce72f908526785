"""What goes wrong on a cluster of several hosts."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time

import pytest
from hdfs_native import Client

from tests.support import hadoop, hadoop2, tiny
from tests.support.hadoop2 import NODES
from tests.support.training import Trained, Workshop

pytestmark = pytest.mark.timeout(1200)

ON_YARN = {"launcher": "yarn", "environment": {"python": sys.executable}}
BEAM_ON_THIS_HOST = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("workshop"), preprocess={"runner": BEAM_ON_THIS_HOST})


def doctor(submit, store, *settings):
    overrides = [f"--set=cluster.{each}" for each in ("launcher=yarn", *settings)]
    return submit(*tiny.command("doctor", "--store", store.root, *overrides)).finish(0)


def test_two_users_share_a_store_through_default_acls(cluster, hosts, submit, hdfs_store, tmp_path):
    (hdfs_store / "notes.txt").write_bytes(b"")
    rights = ",".join(
        f"{scope}user:{user}:rwx" for scope in ("", "default:") for user in ("developer", "colleague")
    )
    hosts["edge"].run("hdfs", "dfs", "-setfacl", "-m", rights, hdfs_store.root, **cluster.variables)
    run = tiny.command("run", tiny.write_job(tmp_path), "--store", hdfs_store.root)
    assert "promoted as version 1" in submit(*run).finish(0)
    log = submit(*run, "--set=train.epochs=7", user="colleague").finish(0)
    assert "promoted as version 2" in log and "0 decoded, 0 embedded" in log
    for command in (("models", "rollback", "tiny"), ("gc", "--older-than=0"), ("verify",)):
        submit(*tiny.command(*command, "--store", hdfs_store.root)).finish(0)
    assert not (hdfs_store / "trainings").entries()


def test_a_container_that_is_killed_for_virtual_memory_gets_advice_and_doctor_foresaw_it(
    workshop, submit, hdfs_store
):
    assert re.search(r"ok +memory", doctor(submit, hdfs_store))
    assert re.search(
        r"warn +memory +YARN kills .* as chief probably will", doctor(submit, hdfs_store, "chief.memory=1g")
    )
    run = workshop.prepare(
        "plain", epochs=300, job={"cluster": ON_YARN | {"chief": {"memory": "1g"}}}, store=hdfs_store
    )
    error = submit(*tiny.command("stage", "train", run.folder)).finish(2).partition("Error: ")[2]
    assert "virtual memory used" in error and "yarn.nodemanager.vmem-check-enabled" in error


@pytest.fixture
def python_on_an_old_glibc(tmp_path):
    """A real interpreter that loads glibc 2.28, as on Debian 10 and RHEL 8, and has our packages."""
    prefix = hadoop2.DOWNLOADS / "old-glibc"
    [libraries] = prefix.glob("*/sysroot/lib64")
    python = shutil.copy(prefix / "bin/python3.11", prefix / "bin/old-python")
    loader = ["--set-interpreter", libraries / "ld-linux-x86-64.so.2"]
    subprocess.run(
        [
            prefix / "bin/patchelf",
            *loader,
            "--force-rpath",
            "--set-rpath",
            f"{libraries}:{prefix}/lib",
            python,
        ],
        check=True,
    )
    paths = f"{libraries}:{prefix}/lib"
    wrapper = tmp_path / "python"
    packages = f'PYTHONPATH="$PYTHONPATH:{sysconfig.get_path("purelib")}"'
    wrapper.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={paths} {packages} exec {python} "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


def test_nodes_with_an_older_glibc_get_advice_and_doctor_says_what_is_needed(
    python_on_an_old_glibc, submit, hdfs_store, tmp_path
):
    needed = re.search(r"Nodes need glibc 2\.(\d+) or later, for \w", doctor(submit, hdfs_store))
    assert int(needed[1]) > 28
    cluster = ON_YARN | {"preprocess_environment": {"python": str(python_on_an_old_glibc)}}
    run = submit(*tiny.command("run", tiny.write_job(tmp_path, cluster=cluster), "--store", hdfs_store.root))
    assert re.search(r"needs glibc 2\.\d+, and the node's is older\. Submit from", run.finish(2))


def with_settings(cluster, folder, **sites):
    """A copy of the cluster's settings with these changes."""
    conf = shutil.copytree(cluster.state / "conf", folder / "conf")
    for site, changes in sites.items():
        file = conf / f"{site}-site.xml"
        more = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in changes.items())
        file.write_text(file.read_text().replace("</configuration>", f"{more}</configuration>"))
    return conf


def test_a_name_service_with_one_namenode_works_and_viewfs_is_refused_for_what_it_is(
    cluster, submit, hdfs_store, tmp_path
):
    service = {"dfs.nameservices": "lake", "dfs.namenode.rpc-address.lake": f"{hadoop2.MASTER}:8020"}
    viewfs = {"fs.defaultFS": "viewfs://all", "fs.viewfs.mounttable.all.link./user": f"{hadoop2.HDFS}/user"}
    conf = with_settings(cluster, tmp_path, hdfs=service, core=viewfs)

    def ingest(origin, status):
        command = tiny.command(
            "stage", "ingest", tmp_path / "tiny.yaml", "--store", origin + hdfs_store.root.path
        )
        return submit(*command, HADOOP_CONF_DIR=conf).finish(status)

    tiny.write_job(tmp_path)
    ingest("hdfs://lake", 0)
    assert len((hdfs_store / "runs/tiny").entries()) == 1
    assert f"does not read viewfs. Name the file system behind the mount: {hadoop2.HDFS}/user" in ingest(
        "hdfs://", 2
    )
    assert "does not read viewfs" in ingest("viewfs://all", 2)


def test_files_are_written_while_a_datanode_is_cut_off_and_get_their_copies(cluster, hosts, hdfs_store):
    files = {hdfs_store / f"{size}.bin": os.urandom(size) for size in (20 << 20, 0, 1, 5000)}
    with hosts["node1"].cut_off():
        for file, content in files.items():
            file.write_bytes(content)
    assert all(file.read_bytes() == content for file, content in files.items())
    assert {Client(hadoop2.HDFS).get_file_info(file.path).replication for file in files} == {2}


@pytest.fixture
def equal_nodes(cluster):
    """YARN deals containers out in turn, but not to a node with a label, which never gets a master either."""
    cluster.label("node2", "")
    yield
    cluster.label("node2", "GPU")


@pytest.mark.usefixtures("equal_nodes")
@pytest.mark.parametrize(
    ("cluster_settings", "has_the_master"),
    [
        ({"worker": {"instances": 1}}, False),
        ({"strategy": "parameter_server", "ps": {"instances": 1}, "worker": {"instances": 2}}, True),
    ],
    ids=["all-reduce", "parameter servers"],
)
def test_after_a_node_is_cut_off_the_retry_resumes_on_what_is_left(
    cluster_settings, has_the_master, workshop, hosts, submit, driver, hdfs_store, tmp_path
):
    gate = tmp_path / "gate"
    settings = ON_YARN | cluster_settings | {"env": {"GATE": str(gate), "GATE_CALL": 25}, "queue": "gpu"}
    train = {
        "metrics": ["training_hooks:gate"],
        "log_every_steps": 1,
        "epochs": 8,
        "checkpoints": {"every_epochs": 1},
    }
    run = workshop.prepare("plain", **train, job={"cluster": settings}, store=hdfs_store)
    first = submit(*tiny.command("stage", "train", run.folder))
    hadoop.wait_until(lambda: gate.exists() or first.process.poll() is not None)
    master = driver.application_report(first.app_id).host.partition(".")[0]
    [victim] = [hosts[node] for node in NODES if (node == master) == has_the_master]
    assert all(hosts[node].processes("imagepipeline.launch.worker") for node in NODES), first.log

    with victim.cut_off():
        gate.unlink()
        first.process.wait(150)
        assert f"{victim.full_name} has stopped answering" in first.finish(1).partition("Error: ")[2]
        retry = submit(*tiny.command("stage", "train", run.folder))
        retry.wait_for("YARN application: ")
        assert [report.id for report in driver.get_applications()] == [retry.app_id]
        while retry.process.poll() is None:
            gate.unlink(missing_ok=True)
            time.sleep(0.1)
        assert victim.name not in retry.finish(0)
        hadoop.wait_until(
            lambda: not any(hosts[node].processes("imagepipeline.launch") for node in NODES), 60
        )
    assert Trained.of(run).phase["resumed_at_step"] > 0
    assert len(hadoop.application_ids(first.log + retry.log)) == 2
