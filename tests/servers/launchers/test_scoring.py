"""A large source is scored in one launch, whose processes read it."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import imagepipeline
from imagepipeline_data.sources import table
from imagepipeline_data.storage import Store
from tests.servers.launchers.conftest import wait_for
from tests.support import tiny
from tests.support.partitions import score_in_two_processes, write_table


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    job = tiny.write_job(tmp_path_factory.mktemp("trained"), preprocess=tiny.ONE_WORKER)
    imagepipeline.run(job, store=job.parent / "store")
    return job.parent / "store"


@pytest.fixture
def score(trained, tmp_path):
    store, out = Store.at(shutil.copytree(trained, tmp_path / "store")), tmp_path / "out.parquet"
    write_table(tmp_path / "table.parquet", range(20))

    def score(launcher, folder=tmp_path):
        score_in_two_processes(store, f"{folder}/table.parquet", out, {"launcher": launcher})

    return score


@pytest.mark.parametrize("launcher", ["local", "mpi", "slurm", "ray"])
def test_the_workers_list_hash_and_score_their_own_partitions(score, launcher, request, monkeypatch):
    request.getfixturevalue(launcher)
    monkeypatch.setattr(table, "identified", lambda *_: pytest.fail("The submitter hashed a picture"))
    score(launcher)


def test_processes_that_are_started_by_hand_are_started_once(score, tmp_path):
    cluster = {"chief": ["127.0.0.1:7101"], "worker": ["127.0.0.1:7102"]}
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        scoring = pool.submit(score, "manual")
        wait_for(lambda: scoring.done() or [*tmp_path.glob("store/tasks/*/task.json")])
        [task] = tmp_path.glob("store/tasks/*/task.json")
        workers = []
        for role in cluster:
            config = json.dumps({"cluster": cluster, "task": {"type": role, "index": 0}})
            options = {"env": os.environ | {"TF_CONFIG": config}, "stderr": subprocess.PIPE, "text": True}
            workers.append(
                stack.enter_context(subprocess.Popen(tiny.command("worker", task.parent), **options))
            )
        chief, worker = (each.communicate(timeout=90)[1] for each in workers)
        scoring.result()
    assert "scored partition 3 of its 3" in chief and "scored partition 2 of its 2" in worker


def test_the_submitter_reads_a_source_that_the_workers_cannot_see(score, mpi, tmp_path, caplog):
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(tmp_path, os.O_RDONLY))
        score("mpi", f"/proc/self/fd/{folder}")  # No other process finds anything at this path.
    assert "The workers cannot see the files of 5 partitions" in caplog.text
