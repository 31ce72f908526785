"""Airflow 2.11's scheduler and web server, with the stages in another interpreter."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from imagepipeline.stages import STAGES
from tests.support import tiny
from tests.support.airflow_server import VERDICTS, free_port, until
from tests.support.deployments import (
    PASSWORD,
    Airflow2,
    Deployment,
    answers,
    assert_only_readers_of_its_dag_get,
)

pytestmark = pytest.mark.timeout(1200)

COLOURS = "imagepipeline_retrain_colours"
SAME_PYTHON = str(Path(sys.executable).with_name("python3.11"))
FOLDS = f"""
from pathlib import Path

from airflow import DAG
from imagepipeline_airflow import cross_validation_dag

site = Path(__file__).parents[1]
folds = cross_validation_dag(site, dag_id="folds", default_args={{"python": "{SAME_PYTHON}"}})
"""


@pytest.fixture(scope="module")
def deployment(site, postgres):
    (site / "dags/folds.py").write_text(FOLDS)
    port = free_port()
    return Deployment(
        "airflow2",
        site,
        database__sql_alchemy_conn=postgres,
        core__parallelism="3",
        core__dag_file_processor_timeout="300",
        scheduler__min_file_process_interval="120",
        api__auth_backends="airflow.api.auth.backend.basic_auth,airflow.api.auth.backend.session",
        webserver__base_url=f"http://127.0.0.1:{port}/team",
        webserver__web_server_host="127.0.0.1",
        webserver__web_server_port=str(port),
        webserver__workers="1",
        webserver__worker_refresh_batch_size="0",
        webserver__web_server_master_timeout="600",
        webserver__web_server_worker_timeout="600",
    )


@pytest.fixture(scope="module")
def airflow(deployment):
    deployment.prepare(COLOURS)
    url = deployment.environment["AIRFLOW__WEBSERVER__BASE_URL"]
    with (
        deployment.component("scheduler", "--skip-serve-logs"),
        deployment.component("webserver") as wait_for,
    ):
        wait_for(lambda: answers(f"{url}/health"))
        yield Airflow2(url, "admin", PASSWORD, deployment.environment, deployment.python)


@pytest.fixture(scope="module")
def page(airflow, browser):
    return airflow.log_in(browser)


@pytest.fixture(scope="module")
def scheduled(airflow):
    for dag_id in ("imagepipeline_score_colours", COLOURS):
        airflow.unpause(dag_id)
    return airflow.runs(COLOURS)[0].ended()


@pytest.fixture(scope="module")
def extended(airflow, scheduled):
    airflow.runs("imagepipeline_score_colours")[0].ended()  # Or it might score with the next version.
    run = airflow.trigger("imagepipeline_add_classes", model="colours", categories="blue: Blue things")
    return run.ended()


def submit(airflow, page, **fields):
    """Types into the training form, and returns the run."""
    before = airflow.api("/dags/imagepipeline_train/dagRuns")["total_entries"]
    page.goto("./dags/imagepipeline_train/trigger")
    page.get_by_text("Training - optional").click()
    page.locator("[name=element_overrides]").wait_for()
    for field, text in fields.items():
        page.locator(f"[name=element_{field}]").press_sequentially(text)
    page.get_by_role("button", name="Trigger", exact=True).click()
    run = airflow.runs("imagepipeline_train", before + 1)[-1]
    page.goto("about:blank")
    return run


def test_airflows_own_interpreter_has_no_stages_and_refuses_up(deployment):
    deployment.run(
        "-c", "import importlib.util as u; assert not any(map(u.find_spec, ['keras', 'apache_beam']))"
    )
    refused = subprocess.run([deployment.python, "-m", "imagepipeline", "up"], capture_output=True, text=True)
    assert (refused.returncode, "This needs Airflow 3" in refused.stderr) == (2, True)


def test_every_dag_is_there_beside_a_broken_job(airflow):
    names = {dag["dag_id"].removeprefix("imagepipeline_") for dag in airflow.api("/dags")["dags"]}
    assert names >= {"train", "cross_validate", "commons", "add_classes", "score", "retrain_stale"}
    (error,) = until(lambda: airflow.api("/importErrors")["import_errors"])
    assert 'Did you mean "schedule"?' in error["stack_trace"]


def test_a_mistake_in_the_form_is_told_on_the_runs_page_and_is_not_retried(airflow, page):
    run = submit(airflow, page, source="../photos", learning_rate="0,001").ended("failed")
    assert run.task("ingest")["try_number"] == 1
    assert 'Learning rate: "0,001" is not a number' in run.outcome(page)
    page.get_by_role("link", name="Log of ingest").click()
    page.locator("code", has_text="is not a number").wait_for()


def test_the_form_trains_a_folder_with_any_name_on_the_numbers_typed(airflow, page, site, site_store):
    tiny.write_photos(site / "Vögel", ["red", "green"], range(40))
    run = submit(airflow, page, source="../Vögel", learning_rate="4e-2", launcher="local").ended()
    assert Registry(site_store, "Vögel").version().job.train.learning_rate == 0.04
    assert airflow.promotions("Vögel") == [1]
    assert run.outcome(page).startswith("Promoted: Vögel, version 1.")
    page.goto("about:blank")


def test_a_scheduled_run_promotes_and_its_dataset_starts_the_scoring_dag(airflow, scheduled, site, page):
    assert {task["task_id"] for task in scheduled.tasks()} == {*STAGES, *VERDICTS, "alert"}
    assert scheduled.verdict() == "promoted"
    scoring = airflow.runs("imagepipeline_score_colours")[0].ended()
    assert scoring.facts["run_type"] == "dataset_triggered"
    outcome = scoring.links("score")["Outcome"].removeprefix("/team")
    assert "scored 5 pictures and rejected 0" in page.request.get(f".{outcome}").text()
    assert page.request.get(f".{outcome}/scores").ok
    assert (site / "scores/1.csv").exists()


def test_a_tasks_link_opens_the_report_with_its_files(page, scheduled):
    assert len({scheduled.links(stage)["Report"] for stage in STAGES}) == 1
    page.goto(f".{scheduled.page}&task_id=promote")
    page.locator("a.chakra-button", has_text="Report").click()
    page.locator("#confusion").wait_for()
    with page.expect_download() as started:
        page.get_by_role("link", name="predictions.csv").first.click()
    assert "red" in started.value.path().read_text()
    page.goto("about:blank")


def test_the_report_is_only_for_those_who_may_read_a_dag_that_trained_the_model(airflow, browser, scheduled):
    address = airflow.url.removesuffix("/team") + scheduled.links("promote")["Report"]
    assert_only_readers_of_its_dag_get(address, 'id="confusion"', airflow, browser)
    address = airflow.url.removesuffix("/team") + scheduled.links("promoted")["Outcome"]
    assert_only_readers_of_its_dag_get(address, "Promoted: colours", airflow, browser)


def test_a_running_task_shows_its_yarn_link_after_a_retry_and_marking_it_failed_stops_it(airflow, site):
    run = airflow.trigger("cluster", source="photos")
    link = until(lambda: run.links("preprocess")["YARN application"])
    assert run.task("preprocess")["try_number"] == 2
    airflow.api(f"{run.path}/taskInstances/preprocess", "PATCH", {"new_state": "failed", "dry_run": False})
    until((site / f"killed-{link.rpartition('_')[2]}").exists)
    run.ended("failed")


def test_folds_are_mapped_tasks_in_the_interpreter_that_the_dag_names(airflow, site):
    job = {"source": {"folder": "photos"}, "promote": {"min_test_pictures": 1000}}
    (site / "folded.yaml").write_text(json.dumps(job))
    run = airflow.trigger("folds", source="folded.yaml", folds=2).ended()
    assert [task["task_id"] for task in run.tasks()].count("fold") == 2
    assert f"Running {SAME_PYTHON} " in run.log("fold", map_index=1)
    assert run.verdict() == "rejected"
    assert airflow.promotions("folded") == []


def test_added_classes_cost_only_their_own_pictures(airflow, extended, site_store):
    assert list(Registry(site_store, "colours").version().classifier.classes) == ["green", "red", "blue"]
    assert 0 < max(extended.work().values()) <= 40
    assert airflow.promotions("colours") == [1, 2]


def test_a_backfill_trains_as_of_each_date_and_replaces_no_newer_model(airflow, extended, site_store):
    airflow.cli("dags", "backfill", COLOURS, "--start-date", "2024-06-01", "--end-date", "2024-07-01")
    june, july = (run.ended() for run in airflow.runs(COLOURS, 2, run_type="backfill"))
    for run, month, pictures in ((june, 6, 120), (july, 7, 140)):
        assert Run.open(run.result("ingest")["run"]).as_of == datetime(2024, month, 1, tzinfo=UTC)
        assert run.result("preprocess")["dataset"]["images"] == pictures
    assert june.task("promote")["end_date"] < july.task("ingest")["start_date"]
    assert june.verdict() == "outdated"
    assert Registry(site_store, "colours").version().number == 2
