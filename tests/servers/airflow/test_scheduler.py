"""Scheduled runs, the forms and backfills, on the real scheduler and API server."""

import csv
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from playwright.sync_api import expect

import imagepipeline
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from imagepipeline.stages import STAGES
from tests.support import collages, tiny
from tests.support.airflow_server import VERDICTS, open_outcome, until

COLOURS = "imagepipeline_retrain_colours"
TYPED = "Vögel"
TICK = "path[d='M20 6 9 17l-5-5']"
HOSTILE = """<img src=x onerror="document.title='run'"> {{ 7 * 7 }} $(touch it's)"""


@pytest.fixture(scope="module", autouse=True)
def scheduled(airflow):
    """Both jobs' first runs. They go on while the first tests look at other things."""
    dags = (COLOURS, "imagepipeline_retrain_stale")
    for dag_id in ("imagepipeline_score_colours", *dags):
        assert airflow.api(airflow.dag(dag_id))["is_paused"], "nothing may start unasked"
        airflow.unpause(dag_id)
    return [airflow.runs(dag_id)[0] for dag_id in dags]


@pytest.fixture(scope="module")
def submitted(airflow, page):
    page.goto(airflow.dag("imagepipeline_commons"))
    page.get_by_role("button", name="Trigger").click()
    page.locator("[name=element_name]").fill(TYPED)
    categories = f"""{HOSTILE}: Yellow "things" $(touch it's)\nCategory:Blue_things"""
    page.locator("[name=element_categories]").fill(categories)
    page.locator("[name=element_cap]").press_sequentially("3.5e1")
    page.get_by_text("Training (optional)").click()
    page.locator("[name=element_epochs]").press_sequentially("5")
    page.locator("[name=element_learning_rate]").press_sequentially("4e-2")
    page.locator("[name=element_overrides]").fill("train.seed=7")
    page.locator("[name=element_overrides]").blur()
    page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
    (run,) = airflow.runs("imagepipeline_commons")
    page.goto("about:blank")  # Airflow's pages keep polling.
    return run


@pytest.fixture(scope="module")
def from_the_form(submitted):
    return submitted.ended()


@pytest.fixture(scope="module")
def extended(airflow, scheduled):
    scheduled[0].ended()
    airflow.runs("imagepipeline_score_colours")[0].ended()  # Or it might score with the next version.
    return airflow.trigger(
        "imagepipeline_add_classes", model="colours", categories="blue: Blue things"
    ).ended()


@pytest.fixture(scope="module")
def repeated(airflow, extended):
    return airflow.trigger(COLOURS).ended()


@pytest.fixture(scope="module")
def backfilled(airflow, repeated):
    airflow.cli(
        "backfill", "create", "--dag-id", COLOURS, "--from-date", "2024-06-01", "--to-date", "2024-07-01"
    )
    return [run.ended() for run in airflow.runs(COLOURS, 2, run_type="backfill")]


def test_a_broken_job_file_is_an_import_error_beside_the_others_dags(airflow):
    (error,) = until(lambda: airflow.api("/importErrors")["import_errors"])
    assert "broken.yaml" in error["stack_trace"]
    assert 'Did you mean "schedule"?' in error["stack_trace"]
    assert not airflow.api(f"/dags/{COLOURS}")["has_import_errors"]


def test_mistakes_in_a_trigger_are_told_on_the_runs_page_and_are_not_retried(airflow, page):
    mistakes = {
        'unknown key "epoch". Did you mean "epochs"?': {"source": "../photos", "epoch": 3},
        'a trigger cannot set "model.factory"': {
            "source": "../photos",
            "overrides": ["model.factory=os:getcwd"],
        },
        "14 is too high for adamw. Give at most 1, such as 0.001. (From the field Learning rate)": {
            "source": "../photos",
            "learning_rate": 14,
        },
    }
    runs = {message: airflow.trigger("imagepipeline_train", **conf) for message, conf in mistakes.items()}
    for message, run in runs.items():
        ingest = run.ended("failed").task("ingest")
        assert (ingest["try_number"], ingest["max_tries"]) == (1, 2)
        assert message in run.log("ingest")
        assert message in run.told()
    assert message in run.outcome(page)
    page.goto("about:blank")


def test_a_fault_is_retried_a_running_task_shows_its_yarn_link_and_marking_it_failed_stops_it(airflow, site):
    run = airflow.trigger("cluster", source="photos")
    link = until(lambda: run.links("preprocess")["YARN application"])
    assert link.startswith("http://127.0.0.1:8088/cluster/app/application_")
    assert (run.task("preprocess")["state"], run.task("preprocess")["try_number"]) == ("running", 2)
    assert "The NameNode is not answering." in run.log("preprocess")
    assert run.told().startswith("Running preprocess.")
    until(lambda: link in run.log("preprocess", attempt=2))

    stage = psutil.Process(int(link.rpartition("_")[2]))
    airflow.api(f"{run.path}/taskInstances/preprocess", "PATCH", {"new_state": "failed"})
    until(lambda: not stage.is_running())
    assert (site / f"killed-{stage.pid}").exists()
    assert run.ended("failed").links("preprocess")["YARN application"] == link
    assert run.told().startswith("Failed in preprocess. It left no message")


def test_the_form_sends_what_was_typed(submitted):
    filled_in = {key: value for key, value in submitted.facts["conf"].items() if value is not None}
    assert filled_in.pop("categories").startswith(HOSTILE)
    numbers = {"cap": "3.5e1", "epochs": "5", "learning_rate": "4e-2"}
    assert filled_in == {"name": TYPED, "overrides": ["train.seed=7"], **numbers}


def test_a_scheduled_run_promotes_and_its_asset_starts_the_scoring_dag(airflow, scheduled, site):
    run = scheduled[0].ended()
    assert run.facts["run_type"] == "scheduled"
    assert run.facts["logical_date"]
    succeeded = {task["task_id"] for task in run.tasks() if task["state"] == "success"}
    assert succeeded == {*STAGES, run.verdict(), "alert"}
    assert run.result("promote")["version"] == 1
    assert run.told().startswith("Promoted: colours, version 1.")

    scoring = airflow.runs("imagepipeline_score_colours")[0].ended()
    assert (scoring.facts["run_type"], scoring.facts["logical_date"]) == ("asset_triggered", None)
    with (site / "scores/1.csv").open(encoding="utf-8-sig") as file:
        assert [(row["label"], row["version"]) for row in csv.DictReader(file)] == [("red", "1")] * 5


def test_folds_are_mapped_tasks_and_rejections_fail_the_alert_without_updating_the_asset(airflow, scheduled):
    run = scheduled[1].ended("failed")
    states = {(task["task_id"], task["map_index"]): task["state"] for task in run.tasks()}
    assert states.pop(("alert", -1)) == "failed"
    assert {state for (task_id, _), state in states.items() if task_id not in VERDICTS} == {"success"}
    assert run.verdict() == "rejected"
    assert [index for task_id, index in sorted(states) if task_id == "fold"] == [0, 1]
    frozen = Run.open(run.result("ingest")["run"])
    assert [frozen.result(f"fold-{index}").summary["fold"]["index"] for index in (0, 1)] == [0, 1]
    assert '"stale" is going stale. Rejections in a row: 1.' in run.log("alert")
    assert run.told().startswith(
        '"stale" is going stale. Rejections in a row: 1. Log of alert Rejected: stale.'
    )
    assert airflow.promotions("stale") == []


def test_the_other_forms_cross_validate_and_score(airflow, scheduled, site, page):
    for run in scheduled:
        until(lambda run=run: run.task("promote")["state"] == "success")
    plain = airflow.trigger("imagepipeline_train", source="stale.yaml")
    mapped = airflow.trigger("imagepipeline_cross_validate", source="stale.yaml", folds=2)
    scoring = airflow.trigger(
        "imagepipeline_score", model="colours", source="../uploads", out="../v{version}.csv", version=1
    )

    assert {task["task_id"] for task in plain.ended().tasks()} == {*STAGES, *VERDICTS}
    assert Run.open(plain.result("ingest")["run"]).result("fold-1"), "evaluate runs folds that have no task"
    assert [task["task_id"] for task in mapped.ended().tasks()].count("fold") == 2
    assert scoring.ended().result("score")["scored"] == 5
    assert (site / "v1.csv").exists()
    assert f"scored 5 pictures and rejected 0. The scores are in {site}/v1.csv" in scoring.outcome(page)
    page.goto("about:blank")
    assert plain.told().startswith("Rejected: stale. The model was not promoted")
    assert "promote.min_test_pictures=VALUE in the form's Overrides field" in plain.told()


def test_the_page_that_the_form_opens_follows_its_run_and_shows_each_runs_own_outcome(airflow, site, page):
    known = airflow.runs("imagepipeline_train")
    page.goto(airflow.dag("imagepipeline_train"))
    page.evaluate("window.neverReloaded = true")
    page.get_by_role("button", name="Trigger").click()
    page.locator("[name=element_source]").fill('"../later"')
    page.locator("[name=element_source]").blur()
    page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
    run = airflow.runs("imagepipeline_train", len(known) + 1)[-1]
    shown = open_outcome(page)
    expect(shown).to_contain_text(f"Fix this and run again. Source: {site}/later does not exist")

    shutil.copytree(site / "photos", site / "later")
    page.get_by_role("button", name="Press shift+c to clear").click()
    page.get_by_role("dialog").get_by_role("button", name="Confirm").click()
    expect(shown).not_to_contain_text("Fix this")
    run.ended()
    expect(shown.locator("h2")).to_have_text("Promoted: later, version 1.")

    rejected = known[-1].ended()
    for each, headline in [(rejected, "Rejected: stale."), (run, "Promoted: later, version 1.")] * 2:
        run_id = each.facts["dag_run_id"]
        ticked = page.locator(", ".join(f"[id='grid-{run_id}-{name}']:has({TICK})" for name in VERDICTS))
        expect(ticked).to_have_id(f"grid-{run_id}-{headline.partition(':')[0].lower()}")
        page.locator(f"a[href$='/runs/{run_id}/']").click()
        expect(page.get_by_test_id("header-card")).to_contain_text(run_id)
        expect(open_outcome(page).locator("h2")).to_have_text(headline)

    page.get_by_role("link", name="imagepipeline_train", exact=True).click()
    page.get_by_title("Outcomes", exact=True).click()
    expect(shown.get_by_role("link")).to_contain_text(["Promoted: later", "Rejected: stale", "Fix this"])
    assert page.evaluate("window.neverReloaded")
    shown.get_by_role("link", name="Rejected: stale").click()
    expect(shown.locator("h2")).to_have_text("Rejected: stale.")
    page.goto("about:blank")


def test_drift_fails_the_alert_after_the_scores_are_written(airflow, scheduled, site, page):
    scheduled[0].ended()
    tiny.write_photos(site / "foreign", ["blue"], range(40))
    conf = {"model": "colours", "version": "1", "source": "../foreign", "out": "../foreign.csv"}
    run = airflow.trigger("imagepipeline_score", **conf).ended("failed")
    assert {task["task_id"]: task["state"] for task in run.tasks()} == {"score": "success", "alert": "failed"}
    assert (site / "foreign.csv").exists()
    told = run.outcome(page)
    with page.context.expect_page() as opened:
        page.frame_locator("iframe").get_by_role("link", name="Report").click()
    opened.value.locator("figure a").first.click()
    page.goto("about:blank")
    assert told.startswith("Drift.")
    opened.value.locator("img.original").wait_for()
    opened.value.close()
    assert "too few to tell drift" in airflow.runs("imagepipeline_score_colours")[0].ended().told()


def test_added_classes_cost_only_their_own_pictures(airflow, extended, site_store):
    version = Registry(site_store, "colours").version()
    assert (version.number, list(version.classifier.classes)) == (2, ["green", "red", "blue"])
    assert extended.result("preprocess")["dataset"]["images"] == 140
    assert 0 < max(extended.work().values()) <= 40
    assert airflow.promotions("colours") == [1, 2]


def test_categories_typed_into_the_form_become_a_model_and_stay_text(airflow, from_the_form, site_store):
    version = Registry(site_store, TYPED).version()
    assert set(version.classifier.classes) == {HOSTILE, "Blue things"}
    assert (version.job.train.epochs, version.job.train.seed, version.job.train.learning_rate) == (5, 7, 0.04)
    assert airflow.promotions(TYPED) == [1]
    assert from_the_form.result("preprocess")["dataset"]["images"] == 70


def test_a_model_from_the_form_takes_no_class_twice(airflow, from_the_form):
    run = airflow.trigger("imagepipeline_add_classes", model=TYPED, categories="navy: Blue things")
    assert f'"{TYPED}" already has a class with the name or a category of "navy"' in run.ended("failed").log(
        "ingest"
    )


def test_overlapping_categories_become_several_labels_and_take_one_more(airflow, from_the_form, site_store):
    form = {"name": "collages", "task": "multi_label", "categories": "red: Partly red\nblue: Partly blue"}
    airflow.trigger("imagepipeline_commons", **form, epochs=20, learning_rate=0.1).ended()
    added = airflow.trigger(
        "imagepipeline_add_classes", model="collages", categories="green: Partly green"
    ).ended()
    assert airflow.promotions("collages") == [1, 2]
    assert (added.result("preprocess")["dataset"]["images"], added.work()["downloaded"]) == (210, 30)
    model = imagepipeline.load("collages", store=site_store.root.uri)
    answers = model.predict([collages.collage(colours, 999) for colours in collages.SETS[1:]])
    assert [tuple(sorted(each["labels"])) for each in answers] == collages.SETS[1:]


def test_a_later_run_without_a_logical_date_keeps_them_and_repeats_nothing(airflow, repeated):
    assert repeated.facts["logical_date"] is None
    assert "blue" in repeated.result("preprocess")["dataset"]["classes"]
    assert repeated.work() == {"downloaded": 0, "decoded": 0, "embedded": 0}
    assert repeated.verdict() == "unchanged"
    assert airflow.promotions("colours") == [1, 2]


def test_a_backfill_trains_as_of_each_date_one_at_a_time_and_replaces_no_newer_model(backfilled, site_store):
    june, july = backfilled
    assert [Run.open(run.result("ingest")["run"]).as_of for run in backfilled] == [
        datetime(2024, month, 1, tzinfo=UTC) for month in (6, 7)
    ]
    assert [run.result("preprocess")["dataset"]["images"] for run in backfilled] == [120, 140]
    assert july.facts["start_date"] < june.task("promote")["start_date"], "Airflow started both at once"
    assert Run.open(july.result("ingest")["run"]).folder.name[:15] >= compact(
        june.task("promote")["end_date"]
    )
    assert june.verdict() == "outdated"
    assert Registry(site_store, "colours").version().number == 2


def compact(moment):
    """As a run's folder starts."""
    return f"{datetime.fromisoformat(moment):%Y%m%dT%H%M%S}"


def test_the_plugin_page_lists_models_versions_and_verdicts_and_opens_reports(page, backfilled, scheduled):
    scheduled[1].ended("failed")
    page.goto("/")
    page.get_by_role("link", name="Models", exact=True).click()
    plugin = page.frame_locator("iframe")
    expect(plugin.get_by_role("row").filter(has_text="stale")).to_contain_text("rejected", timeout=120_000)
    plugin.get_by_role("link", name="colours").click()
    plugin.locator("#verdicts").wait_for()
    assert plugin.locator("#versions td:first-child").all_inner_texts() == ["2 current", "1"]
    assert plugin.locator("#verdicts td:nth-child(2)").all_inner_texts()[1:] == [
        "outdated",
        "unchanged",
        "promoted as 2",
        "promoted as 1",
    ]
    assert plugin.locator(".chart circle").count() == 5
    plugin.locator("#versions").get_by_role("link", name="Report").first.click()
    plugin.locator("#confusion").wait_for()
    expect(plugin.locator("h1")).to_contain_text("colours")


def test_tasks_link_to_their_report_where_hostile_names_stay_text(page, from_the_form):
    assert len({from_the_form.links(stage)["Report"] for stage in STAGES}) == 1
    page.goto(f"{from_the_form.page}/tasks/promote/details")
    report = page.locator("a[type=button]", has_text="Report").get_attribute("href")
    for path in (report, f"/imagepipeline/models/{TYPED}"):
        page.goto(path)
        assert HOSTILE in page.inner_text("body")
        assert page.locator("img[src=x]").count() == 0


def test_the_plugins_routes_refuse_an_anonymous_request(airflow, from_the_form):
    paths = ["/imagepipeline/", f"/imagepipeline/models/{TYPED}", from_the_form.links("promote")["Report"]]
    paths += [from_the_form.links("promoted")["Outcome"], "/imagepipeline/dags/imagepipeline_commons"]
    for path in paths:
        assert TYPED in airflow.http.get(path).raise_for_status().text
        for headers, status in (({}, 401), ({"Authorization": "Bearer wrong"}, 403)):
            reply = httpx.get(airflow.url + path, headers=headers, trust_env=False, timeout=120)
            assert (reply.status_code, TYPED in reply.text) == (status, False)


def test_up_runs_other_peoples_deferred_tasks_which_may_end_from_their_trigger(airflow):
    assert airflow.api("/monitor/health")["triggerer"]["status"] == "healthy"
    assert airflow.trigger("deferring").ended().told().startswith("No outcome.")


def test_writes_that_overlap_do_not_lock_the_database(airflow):
    def write(number):
        return airflow.api("/variables", "POST", {"key": f"key-{number}", "value": "x"})["key"]

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(write, range(24)))) == 24


def test_a_page_that_is_not_there_says_so(airflow):
    for path, message in {
        "models/nobody": "There is no model",
        "models/%3Cb%3E": "&lt;b&gt;",
        "models/colours/reports/later": "no report yet",
    }.items():
        reply = airflow.http.get(f"/imagepipeline/{path}")
        assert (reply.status_code, message in reply.text) == (404, True)


def test_up_refuses_a_home_or_a_port_that_is_taken(airflow, tmp_path):
    for home, message in ((airflow.home, "already up"), (tmp_path, "Give another --port")):
        refused = tiny.imagepipeline("up", "--port", urlsplit(airflow.url).port, "--home", home)
        assert (refused.returncode, message in refused.stderr) == (2, True)


def test_up_listens_on_loopback_alone_and_stops_a_running_stage_with_everything_else(airflow, site):
    """Last, since it ends the suite's Airflow."""
    run = airflow.trigger("cluster", source="photos")
    stage = until(lambda: run.links("preprocess")["YARN application"]).rpartition("_")[2]
    listening = set()
    processes = psutil.Process(airflow.process.pid).children(recursive=True)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            listening |= {one.laddr for one in process.net_connections() if one.status == "LISTEN"}
    assert listening == {("127.0.0.1", urlsplit(airflow.url).port)}

    airflow.process.terminate()
    assert airflow.process.wait(120) == 0
    assert (site / f"killed-{stage}").exists()
    until(lambda: not any(map(is_alive, processes)))
    with closing(sqlite3.connect(airflow.home / "airflow.db")) as database:
        query = "SELECT state FROM task_instance WHERE run_id = ? AND task_id = 'preprocess'"
        assert database.execute(query, [run.facts["dag_run_id"]]).fetchall() == [("up_for_reschedule",)]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
