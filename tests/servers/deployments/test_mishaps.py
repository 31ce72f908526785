"""`imagepipeline up` through what takes too long for its main suite: restarts and mistakes."""

import json
import os
import sys
from datetime import UTC, datetime

import pytest

from imagepipeline.artifacts.registry import Registry
from tests.support import tiny
from tests.support.airflow_server import running_airflow, until

pytestmark = pytest.mark.timeout(1200)

WEEKLY = "imagepipeline_retrain_Möwen"
JOB = {"source": {"folder": "../photos"}, "schedule": "@weekly"}
HELD = """#!/bin/sh
# The real interpreter, but export waits while the file `hold` is there, and ignores SIGTERM meanwhile.
case "$*" in *"stage export"*) trap '' TERM; touch {site}/waiting
    while [ -e {site}/hold ]; do sleep 1; done; trap - TERM ;;
esac
exec {python} "$@"
"""
SLOW_TO_START = """
import time
from pathlib import Path

from airflow.sdk import DAG, get_parsing_context
from imagepipeline_airflow import training_dag

site = Path(__file__).parents[1]
while (dag_id := get_parsing_context().dag_id) and (site / "hold").exists():
    (site / f"starting-{dag_id}").touch()
    time.sleep(1)
dags = [training_dag(site, dag_id=f"retries_{n}", default_args={"retries": n}) for n in (0, 2)]
"""
STARTING = ("retries_0", "retries_2")


@pytest.fixture(scope="module")
def up(site, site_store):
    for file in (site / "jobs").iterdir():
        file.unlink()
    (site / "jobs/Möwen.json").write_text(json.dumps(JOB))
    (site / "python").write_text(HELD.format(site=site, python=sys.executable))
    (site / "dags/own.py").write_text(SLOW_TO_START)
    variables = {"IMAGEPIPELINE_SITE": str(site / "site.yaml"), "IMAGEPIPELINE_PYTHON": str(site / "python")}
    options = ["--jobs", site / "jobs", "--dags", site / "dags", "--store", site_store.root.uri]
    return lambda: running_airflow(site, *options, env=os.environ | variables)


@pytest.fixture(scope="module")
def airflow(up, stopped_thrice):
    with up() as airflow:
        yield airflow


@pytest.fixture(scope="module")
def page(airflow, browser):
    return airflow.log_in(browser)


@pytest.fixture(scope="module")
def stopped_thrice(up, site):
    """Leaves the job's first run in its export task, with a typo in the job's file, and two more starting."""
    (site / "hold").touch()
    for stop in range(3):
        with up() as airflow:
            airflow.unpause(WEEKLY)
            until((site / "waiting").exists)
            for dag_id in STARTING * (stop == 2):
                airflow.trigger(dag_id, source="nowhere")
                until((site / f"starting-{dag_id}").exists)
        (site / "waiting").unlink()
    (site / "jobs/Möwen.json").write_text(json.dumps(JOB | {"trian": {}}))


@pytest.fixture(scope="module")
def resumed(airflow, site):
    until(lambda: airflow.api("/importErrors")["import_errors"])
    (site / "hold").unlink()
    return airflow.runs(WEEKLY)[0].ended()


def test_three_stops_and_a_typo_in_its_json_job_do_not_keep_a_run_from_ending(resumed, page):
    assert resumed.task("export")["try_number"] == 1
    assert "memory" not in resumed.log("export")
    assert resumed.outcome(page).startswith("Promoted: Möwen, version 1.")


def test_a_stop_in_a_tasks_first_seconds_uses_up_no_try(airflow, resumed):
    for dag_id in STARTING:
        run = airflow.runs(dag_id)[0].ended("failed")
        assert (run.task("ingest")["try_number"], "nowhere does not exist" in run.told()) == (1, True)


def test_a_new_run_of_the_broken_job_tells_the_typo(airflow, resumed, page):
    assert 'Did you mean "train"?' in airflow.trigger(WEEKLY).ended("failed").outcome(page)


def test_mistakes_in_the_form_are_told_before_any_picture_is_decoded(airflow, page):
    mistakes = {
        "Did you mean train.epochs?": {"overrides": ["trian.epochs=3"]},
        'no backbone called "resnet_81". Did you mean "resnet18"?': {"backbone": "resnet_81"},
    }
    for message, conf in mistakes.items():
        run = airflow.trigger("imagepipeline_train", source="../photos", **conf).ended("failed")
        assert run.task("ingest")["state"] == "failed"
        assert message in run.outcome(page)


def test_the_backfill_of_a_folder_is_dated_today(airflow, resumed, site, site_store):
    (site / "jobs/Möwen.json").write_text(json.dumps(JOB))
    tiny.write_photos(site / "photos", ["red", "green"], range(30, 60))
    before = datetime.now(UTC)
    airflow.cli(
        "backfill", "create", "--dag-id", WEEKLY, "--from-date", "2024-06-02", "--to-date", "2024-06-02"
    )
    (run,) = airflow.runs(WEEKLY, run_type="backfill")
    assert "cannot look back to 2024-06-02" in run.ended().log("ingest")
    version = Registry(site_store, "Möwen").version()
    assert (version.number, version.as_of > before) == (2, True)


def test_held_back_pictures_raise_the_alert(airflow, resumed, site):
    (site / "jobs/Möwen.json").write_text(json.dumps(JOB))
    for number in range(20):
        tiny.picture("green", 500 + number).save(site / f"photos/red/wrong-{number}.jpg")
    run = airflow.trigger(WEEKLY).ended("failed")
    assert (run.task("promote")["state"], run.task("alert")["state"]) == ("success", "failed")
    assert run.result("promote")["held_back"] == 20
    assert '"Möwen" has new pictures to check. Held back: 20.' in run.told()
