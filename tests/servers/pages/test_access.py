"""Who may see the pages."""

import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.airflow_server import until
from tests.support.pages_server import PASSWORD, open_report


def test_only_a_user_who_may_read_a_dag_is_let_in(server, viewer, first_report):
    report, _ = first_report
    anonymous, outsider = server.client(), server.client("outsider")
    assert outsider.get("/api/v2/dags").status_code == 403
    pages = ["/imagepipeline/", "/imagepipeline/models/birds", report]
    for path in (*pages, f"{report}/suspects.csv", f"{report}/pictures/1"):
        for client, status, words in ((anonymous, 401, "Log in"), (outsider, 403, "right to read a DAG")):
            reply = client.get(path)
            text = re.sub(r'next=[^"]*', "", reply.text)  # This only repeats the address.
            assert (reply.status_code, words in text, "birds" in text) == (status, True, False)
        assert viewer.get(path).status_code == 200


def test_logging_in_from_a_report_leads_back_to_it(server, browser, first_report):
    with browser.new_page() as page:
        page.goto(server.url + first_report[0])
        page.get_by_role("link", name="Log in to Airflow").click()
        page.locator("input[name=username]").fill("viewer")
        page.locator("input[name=password]").fill(PASSWORD)
        page.keyboard.press("Enter")
        expect(page.locator("#verdict h2")).to_have_text("Promoted to version 1")


@pytest.mark.parametrize("framed", [False, True], ids=["on its own", "in the frame"])
def test_back_after_logging_out_shows_no_report(server, browser, first_report, framed):
    page = server.log_in(browser)
    if framed:
        open_report(page, "birds")
    else:
        page.goto(server.url + first_report[0])
        expect(page.locator("h1")).to_have_text("birds")
    page.goto(f"{server.url}/api/v2/auth/logout")
    page.locator("input[name=username]").wait_for()
    devtools = page.context.new_cdp_session(page)  # Playwright loses track of a page that Back has restored.
    page.evaluate("document.body.replaceChildren(); history.back()")

    def shown():
        text = "(frames[0] ?? window).document.body.innerText.trim()"
        return devtools.send("Runtime.evaluate", {"expression": text})["result"].get("value")

    text = until(shown)
    assert "birds" not in text
    assert re.search("(Log|Sign) in", text)
    page.close()


def test_a_report_can_be_served_without_airflow_or_a_web_framework():
    code = "import sys, imagepipeline_airflow.reports; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"airflow", "fastapi", "starlette", "flask"} & set(imported.split())
