"""`imagepipeline up`, and a client for the Airflow that it starts."""

import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx
from markupsafe import Markup

from imagepipeline_airflow.home import private_environment
from tests.support import tiny

VERDICTS = ("promoted", "rejected", "unchanged", "outdated")


def until(condition):
    """Waits for `condition` to return something true, and returns that. Only the test times out."""
    while not (value := condition()):
        time.sleep(1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def open_outcome(page):
    """Clicks the Outcome tab of the run that the page shows, and returns what it holds."""
    page.get_by_title("Outcome", exact=True).click()
    return page.frame_locator("iframe").locator("#live")


class Airflow:
    """A client for Airflow 3. `environment` and `python` are for its command line."""

    API = "/api/v2"

    def __init__(self, url, user, password, environment, python=sys.executable):
        self.url, self.user, self.password = url, user, password
        self.environment, self.python = environment, python
        self.http = httpx.Client(base_url=url, timeout=120, trust_env=False)
        self.authenticate()

    def authenticate(self):
        login = self.http.post("/auth/token", json={"username": self.user, "password": self.password})
        self.http.headers["Authorization"] = f"Bearer {login.raise_for_status().json()['access_token']}"

    def log_in(self, browser):
        """Returns a page in a session of its own. Its addresses may be relative to this Airflow's."""
        page = browser.new_page(base_url=f"{self.url}/", viewport={"width": 1800, "height": 900})
        page.set_default_timeout(120_000)
        page.goto("./")
        page.locator("input[name=username]").fill(self.user)
        page.locator("input[name=password]").fill(self.password)
        page.locator("[type=submit]").click()
        page.wait_for_url(lambda url: "login" not in url)
        page.wait_for_load_state("load")
        return page

    def api(self, path, method="GET", json=None, **params):
        reply = self.http.request(method, self.API + path, json=json, params=params)
        assert reply.is_success, reply.text
        return reply.json()

    def cli(self, *arguments):
        command = [self.python, "-m", "airflow", *arguments]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def dag(self, dag_id):
        until(lambda: self.http.get(f"{self.API}/dags/{dag_id}").is_success)
        return f"/dags/{dag_id}"

    def unpause(self, dag_id):
        self.api(self.dag(dag_id), "PATCH", {"is_paused": False})

    def trigger(self, dag_id, logical_date=None, **conf):
        created = self.api(
            f"{self.dag(dag_id)}/dagRuns", "POST", {"logical_date": logical_date, "conf": conf}
        )
        return self.run_from(created)

    def run_from(self, facts):
        return DagRun(self, facts)

    def runs(self, dag_id, at_least=1, **filters):
        """Oldest first."""

        def listed():
            runs = self.api(f"/dags/{dag_id}/dagRuns", order_by="run_after", **filters)["dag_runs"]
            return runs if len(runs) >= at_least else None

        return [self.run_from(run) for run in until(listed)]

    def promotions(self, model):
        def listed():
            """Airflow 3.3 answers 500 for as long as a run that an event has triggered is queued."""
            reply = self.http.get("/api/v2/assets/events", params={"order_by": "timestamp"})
            return reply.status_code != 500 and reply.raise_for_status().json()

        events = until(listed)["asset_events"]
        return [event["extra"]["version"] for event in events if event["extra"]["model"] == model]


class Up(Airflow):
    def __init__(self, process, home, greeting):
        self.process, self.home, self.greeting = process, home, greeting
        url = re.search(r"Log in at (\S+)", greeting)[1]
        user, password = re.search(r"User +(\S+)\s+Password +(\S+)", greeting).groups()
        super().__init__(url, user, password, private_environment(home))


class DagRun:
    def __init__(self, airflow, facts):
        self.airflow, self.facts = airflow, facts
        self.path = f"/dags/{facts['dag_id']}/dagRuns/{quote(facts['dag_run_id'])}"
        self.page = self.path.replace("dagRuns", "runs")

    def ended(self, expected="success"):
        def state():
            self.facts = self.airflow.api(self.path)
            return self.facts["state"] in ("success", "failed")

        until(state)
        failed = [task for task in self.tasks() if task["state"] == "failed"]
        assert self.facts["state"] == expected, [
            self.log(task["task_id"], task["map_index"]) for task in failed
        ]
        return self

    def outcome(self, page):
        """Opens the run's page, and returns the text of its Outcome tab."""
        page.goto(f".{self.page}")
        return open_outcome(page).inner_text()

    def told(self):
        """Returns the same text without a browser."""
        html = self.airflow.http.get(f"/imagepipeline{self.page}").raise_for_status().text
        return Markup(html.partition("<body>")[2]).striptags()

    def verdict(self):
        """Returns the one of the verdicts' tasks that ran."""
        states = {task["task_id"]: task["state"] for task in self.tasks() if task["task_id"] in VERDICTS}
        assert sorted(states.values()) == ["skipped", "skipped", "skipped", "success"], states
        return next(task_id for task_id, state in states.items() if state == "success")

    def tasks(self):
        return self.airflow.api(f"{self.path}/taskInstances")["task_instances"]

    def task(self, task_id):
        return self.airflow.api(f"{self.path}/taskInstances/{task_id}")

    def result(self, task_id):
        path = f"{self.path}/taskInstances/{task_id}/xcomEntries/return_value"
        return self.airflow.api(path, deserialize=True)["value"]

    def work(self):
        parts = [
            self.result(task)["work"] for task in ("ingest", "preprocess", "train", "evaluate", "promote")
        ]
        return {kind: sum(part[kind] for part in parts) for kind in parts[0]}

    def links(self, task_id):
        return self.airflow.api(f"{self.path}/taskInstances/{task_id}/links")["extra_links"]

    def log(self, task_id, map_index=-1, attempt=1):
        """One try's lines and errors."""
        lines = self.airflow.api(f"{self.path}/taskInstances/{task_id}/logs/{attempt}", map_index=map_index)[
            "content"
        ]
        errors = [error["exc_value"] for line in lines for error in line.get("error_detail", ())]
        return "\n".join([*(line["event"] for line in lines), *errors])


@contextmanager
def running_airflow(folder: Path, *options, env):
    home, output = folder / "airflow", folder / "up.txt"
    with output.open("w") as file:
        command = tiny.command("up", "--port", free_port(), "--home", home, *options)
        process = subprocess.Popen(command, env=env, stdout=file, stderr=file)
    try:
        until(lambda: process.poll() is not None or "Ctrl-C" in output.read_text())
        assert process.poll() is None, output.read_text()
        yield Up(process, home, output.read_text())
    finally:
        process.terminate()
        process.wait(120)
