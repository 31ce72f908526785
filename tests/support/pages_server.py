"""Airflow's API server alone, below a path prefix, and a browser on the plugin's pages."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from imagepipeline_airflow.home import private_environment
from tests.support.airflow_server import until

PREFIX = "/team/airflow"
ROLES = {"viewer": "viewer", "operator": "user", "outsider": ""}
PASSWORD = "only-for-this-test"


class Server:
    def __init__(self, process, url, log):
        self.process, self.url, self.log = process, url, log

    def wait(self):
        def answers():
            assert self.process.poll() is None, self.log.read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.url}/api/v2/version", trust_env=False, timeout=120).is_success
            return False

        until(answers)
        return self

    def client(self, user=None):
        http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        if user:
            token = http.post("/auth/token", json={"username": user, "password": PASSWORD}).json()
            http.headers["Authorization"] = f"Bearer {token['access_token']}"
        return http

    def log_in(self, browser, user="viewer", **options):
        page = browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options).new_page()
        page.set_default_timeout(120_000)
        page.goto(f"{self.url}/")
        page.locator("input[name=username]").fill(user)
        page.locator("input[name=password]").fill(PASSWORD)
        page.locator("button[type=submit]").click()
        page.get_by_role("link", name="Models", exact=True).wait_for()
        return page


def open_models(page):
    """Clicks Models in Airflow's side bar, and returns the frame that shows the list."""
    page.get_by_role("link", name="Models", exact=True).click()
    frame = page.frame_locator("iframe")
    expect(frame.locator("h1")).to_have_text("Models")
    return frame


def open_model(page, name):
    frame = open_models(page)
    frame.get_by_role("link", name=name, exact=True).click()
    frame.locator("#verdicts").wait_for()
    return frame


def open_report(page, model, row="promoted as 1"):
    """Opens the report of the newest verdict that reads like `row`."""
    frame = open_model(page, model)
    verdict = frame.locator("[data-title=Verdict]").filter(has_text=row).first
    verdict.locator("..").get_by_role("link", name="Report").click()
    frame.locator("#run").wait_for()
    return frame


@contextmanager
def api_server(home, store):
    """It starts in the background, so that the store can be filled meanwhile: call `wait` before using it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}{PREFIX}", home / "server.log"
    home.mkdir(exist_ok=True)
    (home / "passwords.json").write_text(json.dumps(dict.fromkeys(ROLES, PASSWORD)))
    environment = private_environment(
        home,
        api__host="127.0.0.1",
        api__port=str(port),
        api__base_url=url,
        core__simple_auth_manager_users=",".join(map(":".join, ROLES.items())),
        core__simple_auth_manager_passwords_file=str(home / "passwords.json"),
    ) | {"IMAGEPIPELINE_STORE": store.root.uri}
    script = '"$0" -m airflow db migrate && exec "$0" -m airflow api-server --apps core'
    with log.open("w") as file:
        process = subprocess.Popen(
            ["sh", "-c", script, sys.executable], env=environment, stdout=file, stderr=file
        )
    try:
        yield Server(process, url, log)
    finally:
        process.terminate()
        process.wait(120)


@contextmanager
def chromium():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=flags,
            ignore_default_args=["--disable-back-forward-cache"],  # People's browsers have it.
        )
        yield browser
        browser.close()
