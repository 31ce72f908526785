"""Airflow 3 with PostgreSQL, two Celery workers that share only the store, FAB and a path prefix."""

import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from imagepipeline.artifacts.registry import Registry
from imagepipeline.stages import STAGES
from tests.support.airflow_server import Airflow, free_port, until
from tests.support.deployments import (
    CACHE,
    PASSWORD,
    Deployment,
    answers,
    assert_only_readers_of_its_dag_get,
    service,
)
from tests.support.pages_server import open_models

pytestmark = pytest.mark.timeout(1200)

WORKERS = ("left", "right")
IN_TURNS = f"""
from airflow.sdk import DAG
from imagepipeline_airflow import commons_dag

dag = commons_dag(dag_id="in_turns")
for number, task in enumerate(dag.topological_sort()):
    task.queue = {WORKERS}[number % 2]
"""
# The worker's own disk takes the place of the site's folder, and the store alone is mounted into it.
ON_ITS_OWN_DISK = """
mount --bind "$1/store" "$2/store" && mount --rbind "$2" "$1" && cd "$1" && hostname "$(basename "$2")" &&
export HOME="$1/home" TMPDIR="$1/tmp" && shift 2 && exec "$@"
"""


@pytest.fixture(scope="module")
def redis(site):
    port, log = free_port(), site / "redis.log"
    command = [CACHE / "postgres/bin/redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with service(command, log) as wait_for:
        wait_for(lambda: "Ready to accept" in log.read_text())
        yield f"redis://127.0.0.1:{port}/0"


@pytest.fixture(scope="module")
def disks(tmp_path_factory):
    return tmp_path_factory.mktemp("disks")


@pytest.fixture(scope="module")
def airflow(site, disks, postgres, redis):
    (site / "dags/in_turns.py").write_text(IN_TURNS)
    port = free_port()
    url = f"http://127.0.0.1:{port}/team/airflow"
    deployment = Deployment(
        "celery",
        site,
        database__sql_alchemy_conn=postgres,
        core__executor="CeleryExecutor",
        core__auth_manager="airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        celery__broker_url=redis,
        celery__worker_concurrency="1",
        celery__operation_timeout="60",
        api__host="127.0.0.1",
        api__port=str(port),
        api__base_url=f"{url}/",
        fab__auth_rate_limited="False",
        dag_processor__min_file_process_interval="300",
        dag_processor__dag_file_processor_timeout="300",
        workers__execution_api_timeout="60",
    )
    deployment.prepare("in_turns")
    for folder in ("store", "home", "tmp"):
        (site / folder).mkdir()
    with ExitStack() as stack:
        wait_for = stack.enter_context(deployment.component("api-server"))
        stack.enter_context(deployment.component("dag-processor"))
        stack.enter_context(deployment.component("scheduler", "--skip-serve-logs"))
        for name in WORKERS:
            shutil.copytree(site, disks / name, ignore=shutil.ignore_patterns("logs", "*.log"))
            wrapper = ["unshare", "--mount", "--uts", "sh", "-c", ON_ITS_OWN_DISK, "sh", site, disks / name]
            options = ["worker", "--skip-serve-logs", "--queues", f"{name},default"]
            stack.enter_context(deployment.component("celery", *options, wrapper=wrapper, log=name))
        wait_for(lambda: answers(f"{url}/api/v2/monitor/health"))
        yield Airflow(url, "admin", PASSWORD, deployment.environment, deployment.python)


@pytest.fixture(scope="module")
def page(airflow, browser):
    return airflow.log_in(browser)


@pytest.fixture(scope="module")
def run(airflow):
    return airflow.trigger("in_turns", name="Vögel", categories="Red things\nGreen things").ended()


def test_the_stages_take_turns_on_two_workers_and_promote(airflow, run, disks, site_store):
    for number, name in enumerate(WORKERS):
        logs = (disks / name).glob("airflow/logs/dag_id=in_turns/*/task_id=*")
        assert {folder.name.removeprefix("task_id=") for folder in logs} == set(STAGES[number::2])
    assert {task["try_number"] for task in run.tasks()} == {1}
    assert Registry(site_store, "Vögel").version().number == 1
    assert airflow.promotions("Vögel") == [1]


def test_the_runs_page_tells_the_outcome_and_leads_to_the_report(run, page):
    assert run.outcome(page).startswith("Promoted: Vögel, version 1.")
    page.goto(page.locator("li:has(strong)").get_by_role("link", name="Report").get_attribute("href"))
    page.locator("#confusion").wait_for()


def test_the_models_page_works_below_the_prefix(run, page):
    page.goto("./")
    frame = open_models(page)
    frame.get_by_role("link", name="Vögel").click()
    frame.locator("#versions").get_by_role("link", name="Report").click()
    frame.locator("#confusion").wait_for()
    page.goto("about:blank")


def test_the_pages_are_only_for_those_who_may_read_a_dag_that_trained_the_model(airflow, browser, run):
    report = urlsplit(airflow.url)._replace(path=run.links("promote")["Report"]).geturl()
    assert_only_readers_of_its_dag_get(report, 'id="confusion"', airflow, browser)
    for user, is_listed in {"one_dag": True, "other_dag": False}.items():
        client = Airflow(airflow.url, user, PASSWORD, None).http
        assert ("Vögel" in client.get("/imagepipeline/").raise_for_status().text) == is_listed
        for path in ("/imagepipeline/models/Vögel", f"{report}/predictions.csv"):
            assert client.get(path).status_code == (200 if is_listed else 403)


def test_a_long_outcome_fits_beside_a_long_note_and_goes_when_the_run_is_cleared(airflow):
    theirs = "For the demo. " * 50
    asked = {"logical_date": None, "note": theirs, "conf": {"source": "../" + "no such/" * 200}}
    run = airflow.run_from(airflow.api("/dags/imagepipeline_train/dagRuns", "POST", asked))
    note = run.ended("failed").facts["note"]
    assert note.startswith("- **Fix this and run again.** source: ")
    assert note.endswith(theirs)
    airflow.api(f"{run.path}/clear", "POST", {"dry_run": False})
    until(lambda: airflow.api(run.path)["note"] == theirs)
    assert run.ended("failed").facts["note"] == note
