"""A large source is scored in one launch, whose processes read it."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from unittest import mock

import pytest

import imagepipeline
from imagepipeline_data.sources import table
from imagepipeline_data.sources.layouts.tree import Tree
from imagepipeline_data.storage import Store, archives
from tests.servers.launchers.conftest import wait_for
from tests.support import tiny
from tests.support.partitions import Scoring, score_in_two_processes, write_table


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


@pytest.fixture
def in_two(trained, tmp_path):
    """Scores in two processes, and checks that the rows are those of the source taken whole."""
    scoring = Scoring(Store.at(shutil.copytree(trained, tmp_path / "store")), tmp_path)

    def in_two(source, launcher="local", submitter=nullcontext()):  # noqa: B008
        with submitter:
            result, rows = scoring(source, cluster={"launcher": launcher, "worker": {"instances": 1}})
        expected = scoring.whole(source)[1]
        assert result["partitions"] and rows == expected
        return rows

    return in_two


@pytest.fixture
def tree(tmp_path):
    """Sixty pictures in twelve folders, two levels down, and a few other files."""
    for number in range(60):
        (folder := tmp_path / f"tree/{number // 20}/{number // 5:02d}").mkdir(parents=True, exist_ok=True)
        tiny.picture(["red", "blue"][number % 2], 2000 + number).save(folder / f"{number}.jpg")
        (folder / "notes.txt").touch()
    tiny.picture("red", 1999).save(tmp_path / "tree/2/10 between.jpg")
    return tmp_path / "tree"


@pytest.mark.parametrize("launcher", ["local", "slurm", "ray"])
def test_the_workers_list_the_rest_of_a_large_folder(in_two, tree, launcher, request, caplog):
    request.getfixturevalue(launcher)
    caplog.set_level("INFO")
    listed, real = [], Tree._entries
    spy = mock.patch.object(
        Tree, "_entries", lambda tree, prefix: listed.append(prefix) or real(tree, prefix)
    )
    assert len(in_two({"folder": {"path": str(tree), "ignore": "2/11/59*"}}, launcher, spy)) == 60
    assert max(prefix for prefix in listed if prefix.count("/") == 2) == "1/06/"
    assert caplog.text.count("were passed over: 12 .txt") == 2


def test_the_workers_open_the_rest_of_many_archives(in_two, tree, tmp_path):
    for folder in tree.glob("*/*/"):
        shutil.make_archive(tmp_path / "shards" / folder.name, "tar", folder.parent, folder.name)
    opened, real = set(), archives.ArchiveFileSystem.entries
    spy = mock.patch.object(
        archives.ArchiveFileSystem, "entries", lambda files, path: opened.add(path) or real(files, path)
    )
    assert len(in_two({"folder": str(tmp_path / "shards"), "percent": 50}, submitter=spy)) == 30
    assert max(opened) == "/06"


def test_the_workers_hash_a_table_of_which_only_some_rows_are_used(in_two, tmp_path):
    pixels = str(write_table(tmp_path / "pixels.parquet", range(48)))
    (tmp_path / "list.csv").write_text("path\n" + "\n".join(map(str, range(40, 0, -1))))
    idle = mock.patch.object(table, "identified", lambda *_: pytest.fail("The submitter hashed a picture"))
    assert len(in_two({"manifest": str(tmp_path / "list.csv"), "pixels": pixels}, submitter=idle)) == 40
    assert len(in_two({"table": pixels, "percent": 25}, submitter=idle)) == 12


def test_the_submitter_lists_the_folders_that_the_workers_cannot_see(in_two, mpi, tree, caplog):
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(tree, os.O_RDONLY))
        assert len(in_two({"folder": f"/proc/self/fd/{folder}/"}, "mpi")) == 61
    assert "The workers could not list" in caplog.text


def test_the_submitter_lists_what_lies_on_a_disk_of_its_own(in_two, mpi, tree):
    with ExitStack() as stack:
        stack.callback(os.close, disk := os.open(tree / "0/00", os.O_RDONLY))
        (tree / "2/09/linked").symlink_to(f"/proc/self/fd/{disk}")
        rows = in_two({"folder": str(tree)}, "mpi")
    assert sum(row["key"].startswith("2/09/linked/") and not row["error"] for row in rows) == 5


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
