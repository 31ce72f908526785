"""An Airflow in an environment of its own, which `make` builds, and a client for Airflow 2."""

import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil

from imagepipeline_airflow.home import private_environment, shipped_dags
from imagepipeline_airflow.process import stop_group
from tests.support.airflow_server import Airflow, DagRun, until

CACHE = Path(__file__).parents[2] / ".cache"
PASSWORD = "only-for-this-test"
USERS = {
    "admin": "Admin",
    "viewer": "Viewer",
    "one_dag": "OneDag",
    "other_dag": "OtherDag",
    "outsider": "NoDags",
}

_ACCOUNTS = f"""
import sys
from airflow.cli.cli_parser import get_parser

commands = [
    ["roles", "create", "OneDag", "OtherDag", "NoDags"],
    ["roles", "add-perms", "OneDag", "OtherDag", "NoDags", "-a", "can_read", "-r", "Website"],
    ["roles", "add-perms", "OneDag", "-a", "can_read", "-r", "DAG:" + sys.argv[1]],
    ["roles", "add-perms", "OtherDag", "-a", "can_read", "-r", "DAG:imagepipeline_train"],
    ["roles", "add-perms", "OneDag", "OtherDag", "-a", "can_read", "-r", "DAG Runs"],
]
for user, role in {USERS!r}.items():
    details = ["-f", user, "-l", user, "-e", user + "@example.org", "-p", {PASSWORD!r}]
    commands.append(["users", "create", "-u", user, "-r", role, *details])
for command in commands:
    arguments = get_parser().parse_args(command)
    arguments.func(arguments)
"""


class Deployment:
    def __init__(self, name, site, **settings):
        """`site` gets the DAG files that we ship. `settings` are Airflow's, named `section__key`."""
        self.python, self.site = CACHE / f"airflows/{name}/bin/python", site
        for file in shipped_dags().glob("imagepipeline_*.py"):
            shutil.copy(file, site / "dags")
        settings = {"core__dags_folder": str(site / "dags"), "core__dagbag_import_timeout": "240"} | settings
        self.environment = private_environment(site / "airflow", **settings) | {
            "PATH": f"{self.python.parent}:/usr/bin:/bin",
            "IMAGEPIPELINE_PYTHON": sys.executable,
            "IMAGEPIPELINE_STORE": str(site / "store"),
            "IMAGEPIPELINE_SITE": str(site / "site.yaml"),
            "IMAGEPIPELINE_JOBS": str(site / "jobs"),
        }

    def run(self, *arguments):
        done = subprocess.run([self.python, *arguments], env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def prepare(self, readable_dag):
        """Makes the database and the `USERS`, of whom one may read only this DAG, and one only another."""
        self.run("-m", "airflow", "db", "migrate")
        self.run("-m", "airflow", "dags", "reserialize")
        self.run("-m", "airflow", "sync-perm", "--include-dags")
        self.run("-c", _ACCOUNTS, readable_dag)

    def component(self, name, *arguments, wrapper=(), log=None):
        command = [*wrapper, self.python, "-m", "airflow", name, *arguments]
        return service(command, self.site / f"{log or name}.log", self.environment)


@contextmanager
def service(command, log, environment=None):
    """Yields a function that waits until a condition holds, and fails if the service ends first."""
    with log.open("w") as file:
        process = subprocess.Popen(
            command, env=environment, cwd=log.parent, stdout=file, stderr=file, start_new_session=True
        )

    def wait_for(condition):
        until(lambda: process.poll() is not None or condition())
        assert process.poll() is None, log.read_text()

    try:
        yield wait_for
    finally:
        descendants = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        stop_group(process, 10)
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        process.wait()


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, timeout=120).is_success
    return False


def assert_only_readers_of_its_dag_get(address, text, airflow, browser):
    """Each user logs in through the browser, and asks for this address."""
    for user in USERS:
        page = type(airflow)(airflow.url, user, PASSWORD, None).log_in(browser)
        reply = page.goto(address)
        allowed = user not in ("other_dag", "outsider")
        assert (reply.status, text in reply.text()) == (200 if allowed else 403, allowed), user
        assert allowed or "the right to read" in reply.text()
        page.close()
    anonymous = httpx.get(address, trust_env=False, timeout=120)
    assert not anonymous.is_success
    assert text not in anonymous.text


class Airflow2(Airflow):
    API = "/api/v1"

    def authenticate(self):
        self.http.auth = (self.user, self.password)

    def trigger(self, dag_id, **conf):
        return self.run_from(self.api(f"{self.dag(dag_id)}/dagRuns", "POST", {"conf": conf}))

    def run_from(self, facts):
        return _DagRun2(self, facts)

    def runs(self, dag_id, at_least=1, run_type=None):
        def listed():
            runs = self.api(f"/dags/{dag_id}/dagRuns", order_by="execution_date")["dag_runs"]
            runs = [run for run in runs if run_type in (None, run["run_type"])]
            return runs if len(runs) >= at_least else None

        return [self.run_from(run) for run in until(listed)]

    def promotions(self, model):
        events = self.api("/datasets/events", order_by="timestamp")["dataset_events"]
        return [event["extra"]["version"] for event in events if event["extra"]["model"] == model]


class _DagRun2(DagRun):
    def __init__(self, airflow, facts):
        super().__init__(airflow, facts)
        self.page = f"/dags/{facts['dag_id']}/grid?tab=details&dag_run_id={quote(facts['dag_run_id'])}"

    def outcome(self, page):
        """Follows a task's link, and returns the text of the page that it opens."""
        page.goto(f".{self.page}&task_id=ingest")
        page.locator("a.chakra-button", has_text="Outcome").click()
        return page.locator("#live").inner_text()

    def result(self, task_id):
        path = f"{self.path}/taskInstances/{task_id}/xcomEntries/return_value"
        return self.airflow.api(path, stringify=False)["value"]

    def links(self, task_id):
        return self.airflow.api(f"{self.path}/taskInstances/{task_id}/links")

    def log(self, task_id, map_index=-1, attempt=1):
        path = f"{self.airflow.API}{self.path}/taskInstances/{task_id}/logs/{attempt}"
        return self.airflow.http.get(path, params={"map_index": map_index}).text
