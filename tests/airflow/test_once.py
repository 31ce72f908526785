"""`make run`, whose DAG runs have no logical date."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from imagepipeline.artifacts.registry import Registry
from imagepipeline.stages import STAGES
from imagepipeline_airflow.digits import digits_folder
from tests.support import tiny


@pytest.fixture
def once(tmp_path, store):
    def run(job):
        # The user's own Airflow, which must stay as it is.
        theirs = {
            "AIRFLOW_HOME": "theirs",
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{tmp_path}/theirs",
        }
        command = [sys.executable, "-m", "imagepipeline_airflow.once", job, "--store", store.root.uri]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | theirs, capture_output=True, text=True)
        assert not (tmp_path / "theirs").exists()
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


def test_the_dag_runs_from_photos_to_a_version_and_ends_with_the_result(tmp_path, store, once):
    tiny.write_job(tmp_path / "it's {{ a }} $(job)")
    done = once("it's {{ a }} $(job)/tiny.yaml")
    assert done.returncode == 0, done.stderr
    assert re.findall(r"Task (\w+) succeeded", done.stderr) == list(STAGES)
    assert float(re.search(r"Test accuracy +([\d.]+)", done.stdout)[1]) > 0.9
    assert "240 decoded, 240 embedded" in done.stdout
    times = r", ".join(rf"{stage} \d+" for stage in STAGES)
    assert re.search(rf"Time \d+ s: {times}", " ".join(done.stdout.split()))  # A narrow terminal wraps it.
    assert "version 1" in done.stdout
    report = re.search(r"Report +(.+)\n$", done.stdout)[1]
    assert report == Registry(store, "tiny").version(1).report.uri
    assert Path(report).is_file()


def test_a_mistake_in_the_job_file_is_told_before_airflow_starts(tmp_path, once):
    (tmp_path / "job.yaml").write_text("{source: {folder: photos}, train: {epoch: 3}}")
    done = once("job.yaml")
    assert done.returncode == 2
    assert 'Did you mean "epochs"?' in done.stderr
    assert "Starting Airflow" not in done.stderr


def test_a_mistake_that_a_task_finds_is_told_once_and_exits_with_2(tmp_path, once):
    tiny.write_photos(tmp_path / "photos", ["red"], range(3))
    done = once("photos")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.count('only one class, "red"') == 1


def test_the_example_is_every_digit_in_its_class_folder(store):
    folder = Path(digits_folder(store).path)
    assert sorted(child.name for child in folder.iterdir()) == list("0123456789")
    assert len(list(folder.glob("*/*.png"))) == 1797
