"""Airflow 3 with PostgreSQL, two Celery workers that share only a bucket, FAB and a path prefix."""

import json
import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import yaml
from playwright.sync_api import expect

from imagepipeline.artifacts.registry import Registry
from imagepipeline.stages import STAGES
from imagepipeline_data.storage import Store
from tests.support import s3
from tests.support.airflow_server import VERDICTS, Airflow, free_port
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

WORKERS = {"default": {*STAGES, "promoted"} - {"train", "evaluate"}, "gpu": {"train", "evaluate"}}
"""Each worker's queue, and the tasks that it should get."""
ON_A_GPU = """
from airflow.sdk import DAG
from kubernetes.client import models as k8s

from imagepipeline_airflow import commons_dag

resources = k8s.V1ResourceRequirements(limits={"nvidia.com/gpu": "1"})
pod = k8s.V1Pod(spec=k8s.V1PodSpec(containers=[k8s.V1Container(name="base", resources=resources)]))
gpu = {"queue": "gpu", "pool": "cards", "executor_config": {"pod_override": pod}}
dag = commons_dag(dag_id="on_a_gpu", stage_args={"train": gpu, "evaluate": gpu})
"""
POD_TEMPLATE = {"kind": "Pod", "spec": {"containers": [{"name": "base", "image": "imagepipeline"}]}}
# The worker's own disk takes the place of the site's folder.
ON_ITS_OWN_DISK = """
mount --bind "$2" "$1" && cd "$1" && hostname "$(basename "$2")" &&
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
def site_store(seaweed):
    return Store.at(s3.new_prefix())


@pytest.fixture(scope="module")
def disks(tmp_path_factory):
    return tmp_path_factory.mktemp("disks")


@pytest.fixture(scope="module")
def airflow(site, site_store, disks, postgres, redis):
    (site / "dags/on_a_gpu.py").write_text(ON_A_GPU)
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
    deployment.environment["IMAGEPIPELINE_STORE"] = site_store.root.uri
    deployment.prepare("on_a_gpu")
    for folder in ("home", "tmp"):
        (site / folder).mkdir()
    with ExitStack() as stack:
        wait_for = stack.enter_context(deployment.component("api-server"))
        stack.enter_context(deployment.component("dag-processor"))
        stack.enter_context(deployment.component("scheduler", "--skip-serve-logs"))
        for name in WORKERS:
            shutil.copytree(site, disks / name, ignore=shutil.ignore_patterns("logs", "*.log"))
            wrapper = ["unshare", "--mount", "--uts", "sh", "-c", ON_ITS_OWN_DISK, "sh", site, disks / name]
            options = ["worker", "--skip-serve-logs", "--queues", name]
            stack.enter_context(deployment.component("celery", *options, wrapper=wrapper, log=name))
        wait_for(lambda: answers(f"{url}/api/v2/monitor/health"))
        yield Airflow(url, "admin", PASSWORD, deployment.environment, deployment.python)


@pytest.fixture(scope="module")
def page(airflow, browser):
    return airflow.log_in(browser)


@pytest.fixture(scope="module")
def run(airflow):
    airflow.api("/pools", "POST", {"name": "cards", "slots": 1})
    return airflow.trigger("on_a_gpu", name="Vögel", categories="Red things\nGreen things").ended()


def test_only_train_and_evaluate_go_to_the_gpus_worker_and_pool(airflow, run, disks, site_store):
    for name, tasks in WORKERS.items():
        logs = (disks / name).glob("airflow/logs/dag_id=on_a_gpu/*/task_id=*")
        assert {folder.name.removeprefix("task_id=") for folder in logs} == tasks
    assert {task["task_id"] for task in run.tasks() if task["pool"] == "cards"} == WORKERS["gpu"]
    assert {task["try_number"] for task in run.tasks() if task["state"] != "skipped"} == {1}
    assert Registry(site_store, "Vögel").version().number == 1
    assert airflow.promotions("Vögel") == [1]


def test_only_the_pods_of_train_and_evaluate_ask_for_a_gpu(tmp_path):
    """Airflow writes the pods that KubernetesExecutor would start."""
    (template := tmp_path / "template.yaml").write_text(json.dumps(POD_TEMPLATE))
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/on_a_gpu.py").write_text(ON_A_GPU)
    deployment = Deployment("celery", tmp_path, kubernetes_executor__pod_template_file=str(template))
    deployment.run("-m", "airflow", "db", "migrate")
    options = ["on_a_gpu", "--logical-date", "2025-01-01", "--output-path", tmp_path]
    deployment.run("-m", "airflow", "kubernetes", "generate-dag-yaml", *options)
    pods = [yaml.safe_load(file.read_text()) for file in tmp_path.glob("airflow_yaml_output/*")]
    containers = {pod["metadata"]["labels"]["task_id"]: pod["spec"]["containers"][0] for pod in pods}
    assert containers.keys() == {*STAGES, *VERDICTS}
    assert {each["image"] for each in containers.values()} == {"imagepipeline"}
    asked = {task_id: each["resources"] for task_id, each in containers.items() if each.get("resources")}
    assert asked == {key: {"limits": {"nvidia.com/gpu": "1"}} for key in WORKERS["gpu"]}


def test_the_runs_page_tells_the_outcome_and_leads_to_the_report(run, page):
    assert run.outcome(page).startswith("Promoted: Vögel, version 1.")
    page.goto(page.frame_locator("iframe").get_by_role("link", name="Report").get_attribute("href"))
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
        outcomes = (f"/imagepipeline{run.page}", "/imagepipeline/dags/on_a_gpu")
        for path in ("/imagepipeline/models/Vögel", f"{report}/predictions.csv", *outcomes):
            assert client.get(path).status_code == (200 if is_listed else 403)


def test_a_mistake_leads_to_its_log_and_leaves_the_users_note_alone(airflow, page):
    asked = {"logical_date": None, "note": "For the demo.", "conf": {"source": "../" + "no such/" * 200}}
    run = airflow.run_from(airflow.api("/dags/imagepipeline_train/dagRuns", "POST", asked)).ended("failed")
    assert run.facts["note"] == "For the demo."
    assert "Source: " in run.outcome(page)
    page.frame_locator("iframe").get_by_role("link", name="Log of ingest").click()
    expect(page.get_by_test_id("header-card")).to_contain_text("IngestOperator")
    page.goto("about:blank")
