"""What a run's page says in each state of its tasks. The suites on real Airflows show it in a browser."""

import re
from dataclasses import asdict
from datetime import datetime
from html import unescape

import pytest

from imagepipeline_airflow import outcomes, run_pages
from imagepipeline_airflow.database import DagRun, Task

SCORES = {"name": "pets", "version": 2, "scored": 1200, "rejected": 3, "out": "/data/scores.csv"}
TYPO = outcomes.of_mistake("A typo.")


def verdict(outcome, *reasons):
    result = {"verdict": {"outcome": outcome, "reasons": reasons}, "version": 2}
    return outcomes.of_verdict("pets", result, "/report")


@pytest.fixture
def shown(monkeypatch):
    def page(state, operator="IngestOperator", **tasks):
        """Each task is its state, and what it has left in XCom."""
        rows = [Task(name, -1, now, operator, told and asdict(told)) for name, (now, told) in tasks.items()]
        run = DagRun("dag", "run", state, datetime(2025, 1, 1), rows)
        monkeypatch.setattr(run_pages, "dag_runs", lambda *_, **__: [run])
        return run_pages.serve_run("dag", "run").body.decode().partition("<main")[2]

    return page


@pytest.mark.parametrize(
    ("state", "tasks", "headlines"),
    [
        ("queued", {"ingest": (None, TYPO), "promote": (None, verdict("promoted", "Good."))}, ["Waiting."]),
        ("running", {"ingest": ("success", None), "train": ("running", None)}, ["Running train."]),
        ("running", {"train": ("up_for_retry", TYPO)}, ["train will be tried again."]),
        ("failed", {"ingest": ("failed", TYPO)}, ["Fix this and run again."]),
        ("failed", {"train": ("failed", None)}, ["Failed in train."]),
        ("failed", {"ingest": ("skipped", None)}, ["No outcome."]),
        (
            "failed",
            {"promote": ("success", verdict("rejected", "Bad.")), "alert": ("failed", TYPO)},
            ["Fix this and run again.", "Rejected: pets."],
        ),
    ],
)
def test_only_what_holds_now_is_shown(shown, state, tasks, headlines):
    assert re.findall("<h2>(.*)</h2>", shown(state, **tasks)) == headlines


def test_somebody_elses_failed_task_is_not_explained(shown):
    assert "Only ImagePipeline's DAGs" in unescape(shown("failed", "BashOperator", a=("failed", None)))


def test_a_users_text_stays_text(shown):
    page = shown("failed", ingest=("failed", outcomes.of_mistake("<img src=x> Run `imagepipeline gc`.")))
    assert "&lt;img src=x&gt; Run <code>imagepipeline gc</code>." in page


def test_advice_on_a_setting_names_the_field_that_takes_it(shown):
    rejected = verdict("rejected", "Too much changed: raise promote.max_changed, or fix source.exclude.")
    page = unescape(shown("success", promote=("success", rejected)))
    assert "put <code>promote.max_changed=VALUE</code> in the form's Overrides field." in page
    named = outcomes.of_mistake("train.epochs: must be 1 or more. (From the field Epochs)")
    assert "Overrides" not in shown("failed", ingest=("failed", named))


def test_a_fault_is_told_without_its_traceback():
    message = 'worker:0 failed:\nTraceback (most recent call last):\n  File "a.py"\n    b()\nKeyError: 1'
    assert outcomes.of_fault("train", message).text == "worker:0 failed:\nKeyError: 1"


def test_a_version_that_knows_no_novelty_says_nothing_of_drift():
    assert "unfamiliar" not in outcomes.of_scores(SCORES | {"novel": None, "drift": None}, "/page").text


@pytest.mark.parametrize("conclusive", [True, False])
def test_only_enough_pictures_are_said_to_have_no_drift(conclusive):
    result = SCORES | {"novel": 0.05, "drift": False, "conclusive": conclusive}
    assert ("there is no drift" in outcomes.of_scores(result, "/page").text) == conclusive
