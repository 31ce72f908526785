"""A store on a small file system of its own, which really fills up."""

import errno
import json
import os
import re
import subprocess
from contextlib import contextmanager

import pytest

import imagepipeline
from imagepipeline.artifacts.runs import Run
from imagepipeline.stages import STAGES, result_of, run_stage
from tests.support import tiny
from tests.support.damage import command

PAGE = 4096


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]).returncode:
        pytest.skip("mounting takes root, or a namespace such as `make test-disk` makes")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def only_free(disk, pages):
    (disk / "ballast").write_bytes(bytes(max(0, os.statvfs(disk).f_bavail - pages) * PAGE))
    try:
        yield
    finally:
        (disk / "ballast").unlink()


def as_space_comes_back(disk, attempt):
    """Tries with ever more room, so that the disk fills at one write after another."""
    for failures, pages in enumerate([0, 2, 5, 12, 30, 75, 180, 4096]):
        try:
            with only_free(disk, pages):
                result = attempt()
        except Exception as error:  # noqa: BLE001  (Beam, h5py and TensorFlow each wrap it in their own)
            assert os.strerror(errno.ENOSPC) in str(error)
        else:
            assert failures
            return result
    pytest.fail("no retry succeeded")


def test_every_stage_succeeds_on_retry_after_the_disk_was_full(disk, tmp_path):
    job, store = tiny.write_job(tmp_path), disk / "store"
    run = Run.open(
        as_space_comes_back(disk, lambda: imagepipeline.run(job, store=store, until="ingest"))["run"]
    )
    outcomes = [as_space_comes_back(disk, lambda stage=stage: run_stage(run, stage)) for stage in STAGES[1:]]
    result, undisturbed = result_of(run, *outcomes), imagepipeline.run(job, store=tmp_path / "roomy")
    assert (result["dataset"]["rejected"], result["version"]) == (0, 1)
    assert result["metrics"] == undisturbed["metrics"]
    predicted = tiny.imagepipeline(
        "predict", "tiny", tmp_path / "photos/red/000.jpg", "--store", store, "--json"
    )
    assert '"label": "red"' in predicted.stdout


def test_the_command_says_that_the_disk_is_full(disk, tmp_path):
    with only_free(disk, 0):
        done = tiny.imagepipeline("run", tiny.write_job(tmp_path), "--store", disk / "store")
    assert done.returncode == 1
    assert "Error: The disk is full" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_full_tmpdir_during_the_first_conversion_is_said_so_and_not_remembered(disk, tmp_path):
    job, store = tiny.write_job(tmp_path), tmp_path / "store"
    model = json.loads((tmp_path / "model.json").read_text())
    model["config"]["layers"][2]["config"]["filters"] = 2048  # 230 kB of weights.
    (tmp_path / "model.json").write_text(json.dumps(model))
    run = imagepipeline.run(job, store=store, until="export")["run"]
    with only_free(disk, 30):
        done = tiny.imagepipeline("stage", "train", run, env=os.environ | {"TMPDIR": str(disk)})
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert re.search("Error: .*disk is probably full.*TMPDIR", done.stderr)

    assert imagepipeline.run(job, store=store)["version"] == 1
    assert imagepipeline.load("tiny", store=store).runtime == "OpenVINO in float32"


def test_an_export_that_fills_the_disk_says_so_and_leaves_nothing(disk, tmp_path):
    imagepipeline.run(tiny.write_job(tmp_path), store=tmp_path / "store")
    for pages in (0, 3, 12, 20):
        with only_free(disk, pages):
            done = command("models", "export", "tiny", disk / "exported", "--store", tmp_path / "store")
        assert (done.code, "Error: The disk is full" in done.stderr) == (1, True), done
        assert not any(disk.iterdir())
