"""Who may see the pages."""

import subprocess
import sys

from playwright.sync_api import expect


def test_only_a_user_who_may_read_a_dag_is_let_in(server, viewer, first_report):
    report, _ = first_report
    anonymous, outsider = server.client(), server.client("outsider")
    assert outsider.get("/api/v2/dags").status_code == 403
    pages = ["/imagepipeline/", "/imagepipeline/models/birds", report]
    for path in (*pages, f"{report}/suspects.csv", f"{report}/pictures/1"):
        for client, status, words in ((anonymous, 401, "Log in"), (outsider, 403, "read at least one DAG")):
            reply = client.get(path)
            assert (reply.status_code, words in reply.text, "birds" in reply.text) == (status, True, False)
        assert viewer.get(path).status_code == 200


def test_back_after_logging_out_shows_no_report(server, browser, first_report):
    page = server.log_in(browser)
    page.goto(server.url + first_report[0])
    expect(page.locator("h1")).to_have_text("birds")
    page.goto(f"{server.url}/api/v2/auth/logout")
    page.locator("input[name=username]").wait_for()
    page.go_back()
    expect(page.locator("body")).to_contain_text("Log in to Airflow")
    assert page.locator("img").count() == 0
    page.close()


def test_a_report_can_be_served_without_airflow_or_a_web_framework():
    code = "import sys, imagepipeline_airflow.reports; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"airflow", "fastapi", "starlette", "flask"} & set(imported.split())
