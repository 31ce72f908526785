"""The command line from photos to a promoted model, in processes of its own."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import imagepipeline
from tests.support import forks, tiny

NO_WORK = {"downloaded": 0, "decoded": 0, "embedded": 0}
HEAVY = ("tensorflow", "keras", "apache_beam", "tf_yarn", "airflow")


def run_json(*arguments):
    done = tiny.imagepipeline(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def heavy_imports(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *tiny.command(*arguments)[1:]], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "imagepipeline.cli" in modules
    return sorted(modules.intersection(HEAVY)), done.stdout


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    job = tiny.write_job(folder)
    return job, folder / "store", run_json("run", job, "--store", folder / "store")


def test_a_run_ends_with_a_promoted_model(first):
    result = first[2]
    assert result["work"] == {"downloaded": 0, "decoded": 240, "embedded": 240}
    assert result["metrics"]["balanced_accuracy"] >= 0.9
    assert (result["verdict"]["promoted"], result["version"]) == (True, 1)
    assert "<html" in Path(result["report"]).read_text()


def test_running_again_does_no_work_makes_no_version_and_imports_nothing_heavy(first):
    job, store, before = first
    imported, printed = heavy_imports("run", job, "--store", store, "--json")
    again = json.loads(printed)
    assert imported == []
    assert again["work"] == NO_WORK
    assert [again[key] for key in ("dataset", "metrics", "version")] == [
        before[key] for key in ("dataset", "metrics", "version")
    ]


def test_help_imports_nothing_heavy():
    assert heavy_imports("--help")[0] == []


def test_more_photos_and_a_new_class_cost_only_the_new_pictures(tmp_path, store):
    job = tiny.write_job(tmp_path)
    imagepipeline.run(job, store=store.root.uri)
    tiny.write_photos(tmp_path / "photos", ["red"], range(80, 90))
    tiny.write_photos(tmp_path / "photos", ["yellow"], range(30))
    tiny.write_model_json(tmp_path / "model.json", 4)
    grown = imagepipeline.run(job, store=store.root.uri)
    assert grown["work"] == {"downloaded": 0, "decoded": 40, "embedded": 40}
    assert grown["dataset"]["classes"] == ["blue", "green", "red", "yellow"]
    assert grown["version"] == 2


def _misspelt_key(folder):
    return ["--set", "train.epohcs=3"], 'Did you mean "epochs"?'


def _missing_path(folder):
    return ["--set", "source.folder=/no/such/photos"], "/no/such/photos"


def _empty_class(folder):
    (folder / "photos" / "purple").mkdir()
    return [], "purple"


def _single_class(folder):
    tiny.write_photos(folder / "reds", ["red"], range(5))
    return ["--set", f"source.folder={folder / 'reds'}"], 'only one class, "red"'


def _wrong_width(folder):
    tiny.write_model_json(folder / "model.json", 5)
    return [], "has 5 outputs"


def _too_many_rejects(folder):
    for file in (folder / "photos" / "red").glob("00*.jpg"):
        file.write_bytes(file.read_bytes()[:700])
    return ["--set", "preprocess.max_rejected=0.01"], "10 of 240 pictures were rejected"


@pytest.mark.parametrize(
    "make_mistake",
    [_misspelt_key, _missing_path, _empty_class, _single_class, _wrong_width, _too_many_rejects],
)
def test_a_mistake_gets_one_message_and_exit_2_before_any_training(tmp_path, make_mistake):
    job = tiny.write_job(tmp_path)
    arguments, expected = make_mistake(tmp_path)
    done = forks.imagepipeline("run", job, "--store", tmp_path / "store", "--json", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert expected in done.stderr.partition("Error: ")[2]
    assert done.stderr.count("Error: ") == 1
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "store" / "checkpoints").exists()


DIES_BEFORE_PUBLISHING = """
import os, signal, sys
from pathlib import Path
from imagepipeline.cli import main
from imagepipeline_data.storage import Location

publish, folder = Location.publish, sys.argv.pop(1)

def publish_or_die(draft, target):
    if folder in Path(target.path).parts:
        os.killpg(0, signal.SIGKILL)
    return publish(draft, target)

Location.publish = publish_or_die
main()
"""


def killed_while_writing(folder, *arguments):
    """Runs a stage, and kills it when it has written its first draft for that folder of the store."""
    done = forks.python(DIES_BEFORE_PUBLISHING, folder, "stage", *arguments)
    assert done.returncode == -signal.SIGKILL, done.stderr


def test_a_kill_in_every_stage_changes_nothing(first, tmp_path):
    from imagepipeline.artifacts.runs import Run
    from imagepipeline.stages import result_of, run_stage

    job, _, undisturbed = first
    store = tmp_path / "store"
    killed_while_writing("runs", "ingest", job, "--store", store)
    run = Run.open(run_json("stage", "ingest", job, "--store", store)["run"])
    folders = {
        "preprocess": "datasets",
        "export": "exports",
        "train": "trainings",
        "evaluate": "evaluations",
        "promote": "versions",
    }
    outcomes = []
    for stage, folder in folders.items():
        (run.store / "attempts").remove()
        killed_while_writing(folder, stage, run.folder)
        assert (run.store / "attempts").entries(), stage
        assert run.result(stage) is None
        outcomes.append(run_stage(run, stage))

    result = result_of(run, *outcomes)
    ours, theirs = (Path(each["dataset"]["uri"]) for each in (result, undisturbed))
    assert {file.name: file.read_bytes() for file in ours.iterdir()} == {
        file.name: file.read_bytes() for file in theirs.iterdir()
    }
    assert (result["metrics"], result["version"]) == (undisturbed["metrics"], 1)
