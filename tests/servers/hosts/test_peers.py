"""Training on two hosts without YARN: started by hand, and by MPI."""

import re
import shlex

import numpy as np
import pytest

import imagepipeline
from tests.support import hadoop, tiny
from tests.support.hosts import DOMAIN

LATE_TENSORFLOW = """
import sys, time

class Late:
    def find_spec(self, name, *_):
        if name == "tensorflow" and self in sys.meta_path:
            sys.meta_path.remove(self)
            time.sleep(30)

sys.meta_path.insert(0, Late())
"""
NEEDS_A_LIBRARY = """
import ctypes, os

ctypes.CDLL("libeveryone.so")
ctypes.CDLL("lib%s.so" % os.environ.get("ALSO", "everyone"))

def score(labels, probabilities):
    return 0.0
"""


def two_host_job(folder, launcher, **cluster):
    (folder / "hosts.txt").write_text(f"node1.{DOMAIN}:7101 master\nnode2.{DOMAIN}:7102\n")
    return tiny.write_job(
        folder, frozen=False, cluster={"launcher": launcher, "hosts": "hosts.txt", **cluster}
    )


@pytest.fixture
def by_hand(start, store, tmp_path):
    """Starts the train stage on the edge, and then a worker on each node."""
    run = imagepipeline.run(two_host_job(tmp_path, "manual"), store=store.root.uri, until="export")["run"]

    def by_hand(**on_node2):
        launcher = start("edge", *tiny.command("stage", "train", run))
        launcher.wait_for("imagepipeline worker ")
        worker = tiny.command("worker", re.search(r"imagepipeline worker (\S+)", launcher.log)[1])
        for node, variables in (("node1", {}), ("node2", on_node2)):
            start(node, *worker, "--host", f"{node}.{DOMAIN}", **variables)
        return launcher

    return by_hand


def fails_soon(launcher, hosts):
    """Returns the error, once the launcher has failed within two minutes and no worker is left."""
    launcher.process.wait(120)
    hadoop.wait_until(lambda: not any(host.processes("imagepipeline worker") for host in hosts.values()), 30)
    return launcher.finish(1).partition("Error: ")[2]


def test_a_host_that_is_30_seconds_late_is_waited_for(by_hand, tmp_path):
    (tmp_path / "late").mkdir()
    (tmp_path / "late/sitecustomize.py").write_text(LATE_TENSORFLOW)
    assert "2 x CPU" in by_hand(PYTHONPATH=tmp_path / "late").finish(0)


def test_a_peer_whose_name_does_not_resolve_is_named(by_hand, hosts):
    with hosts["node1"].not_knowing(hosts["node2"]):
        error = fails_soon(by_hand(), hosts)
    assert f"node1.{DOMAIN} cannot reach worker-0 at node2.{DOMAIN}:7102: its name does not resolve" in error


def test_a_blocked_port_is_named(by_hand, hosts):
    with hosts["node2"].blocking(7102):
        error = fails_soon(by_hand(), hosts)
    assert f"cannot reach worker-0 at node2.{DOMAIN}:7102: its port is blocked" in error


def test_mpi_ranks_start_with_hadoops_variables_and_the_jobs(hosts, submit, hdfs_store, tmp_path):
    for name in ("everyone", "workers"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"lib{name}.so").symlink_to(np.random.mtrand.__file__)
    (tmp_path / "needs_a_library.py").write_text(NEEDS_A_LIBRARY)
    own = {"LD_LIBRARY_PATH": f"{tmp_path}/everyone:{tmp_path}/workers", "ALSO": "workers"}
    job = two_host_job(tmp_path, "mpi", env={"LD_LIBRARY_PATH": f"{tmp_path}/everyone"}, worker={"env": own})

    # Like ssh, this passes on no variable.
    cases = "".join(
        f'{name}*) exec {shlex.join(host.command("sh", "-c"))} "$*" ;;\n' for name, host in hosts.items()
    )
    (agent := tmp_path / "remote-shell").write_text(
        f"#!/bin/sh\nhost=$1; shift\ncase $host in\n{cases}esac\n"
    )
    agent.chmod(0o755)
    mpi = {"OMPI_MCA_plm_rsh_agent": agent, "OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
    hook = (
        "--set",
        f"code=[{tmp_path}/needs_a_library.py]",
        "--set",
        "train.metrics=[needs_a_library:score]",
    )
    log = submit(*tiny.command("run", job, *hook, "--store", hdfs_store.root), **mpi).finish(0)
    assert "2 x CPU" in log and "promoted as version 1" in log
