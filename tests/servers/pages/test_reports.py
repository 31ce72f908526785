"""A report inside Airflow's frame, which may open no tab and cannot follow a link to a local file."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from imagepipeline.artifacts.runs import Run
from imagepipeline.stages import run_stage
from tests.support import tiny
from tests.support.pages_server import open_models, open_report
from tests.support.promoters import evaluated
from tests.support.wiki import pictures, running_wiki


def test_a_report_has_a_way_back_and_the_side_bar_returns_to_the_list(page):
    frame = open_report(page, "birds")
    frame.get_by_role("link", name="birds", exact=True).click()
    frame.locator("#versions").get_by_role("link", name="Report").first.click()
    frame.locator("#suspects").wait_for()  # The model's page has the next link too.
    frame.get_by_role("link", name="Models", exact=True).click()
    expect(frame.locator("h1")).to_have_text("Models")

    open_report(page, "birds")
    page.reload()
    frame.locator("#suspects").wait_for()
    open_models(page)
    page.go_back()
    frame.locator("#suspects").wait_for()


@pytest.mark.parametrize("name", ["suspects.csv", "predictions.csv"])
def test_the_files_that_a_report_names_can_be_downloaded(page, first_report, name):
    links = open_report(page, "birds").get_by_role("link", name=name)
    assert links.count() == 2, "at the top, and where the text names it"
    for link in links.all():
        with page.expect_download() as download:
            link.click()
        assert download.value.suggested_filename == name
        assert download.value.path().read_bytes() == (first_report[1] / name).read_bytes()


def test_a_trailing_slash_does_not_break_the_links_to_files(viewer, first_report):
    reply = viewer.get(f"{first_report[0]}/", follow_redirects=True)
    [link] = set(re.findall(r'href="([^"]*suspects.csv)"', reply.text))
    assert viewer.get(reply.url.join(link)).content == (first_report[1] / "suspects.csv").read_bytes()


@pytest.mark.parametrize("way", ["Back", "Report"])
def test_the_way_back_from_a_picture_ends_at_its_thumbnail(page, way):
    frame = open_report(page, "birds")
    thumbnail = frame.locator("#suspects img:visible").last
    thumbnail.click()
    frame.locator("img.original").wait_for()
    if way == "Back":
        frame.locator("html").evaluate("history.back()")
    else:
        frame.get_by_role("link", name=way).click()
    expect(thumbnail).to_be_in_viewport()


@pytest.mark.parametrize("part", ["summary.json", "..%2Fsummary.json", "pictures/0", "pictures/9999"])
def test_nothing_else_is_served_from_beside_a_report(viewer, first_report, part):
    reply = viewer.get(f"{first_report[0]}/{part}")
    assert (reply.status_code, "This report has no" in reply.text) == (404, True)


def test_a_thumbnail_opens_its_local_file_for_as_long_as_that_is_the_same_picture(page):
    frame = open_report(page, "birds")
    thumbnail = frame.locator("#suspects img").first
    key = thumbnail.get_attribute("alt")
    thumbnail.click()
    expect(frame.locator("h1")).to_have_text(key)
    expect(frame.locator("img")).to_have_js_property("naturalWidth", 56)

    file = Path(frame.locator("code").inner_text())
    original = file.read_bytes()
    try:
        tiny.picture("yellow", 0, (99, 99)).save(file)
        page.reload()
        expect(frame.locator("body")).to_contain_text("This is the report's thumbnail.")
        expect(frame.locator("img")).to_have_js_property("naturalWidth", tiny.SIZE)
    finally:
        file.write_bytes(original)
    frame.get_by_role("link", name="Report").click()
    frame.locator("#suspects").wait_for()


def test_a_thumbnail_from_commons_opens_its_page_in_a_new_tab(page, site_store, tmp_path):
    (tmp_path / "wiki").mkdir()
    with running_wiki(tmp_path / "wiki") as wiki:
        for colour in ("red", "green"):
            wiki.add_pictures(colour.title(), pictures(colour, range(12)))
        job = {
            "source": {"commons": wiki.settings(classes={"red": "Red", "green": "Green"})},
            "image": {"size": tiny.SIZE},
            "model": {"json": str(tiny.write_model_json(tmp_path / "model.json", 2))},
            "train": {"epochs": 1},
        }
        (tmp_path / "commons.yaml").write_text(json.dumps(job))
        run_stage(evaluated(tmp_path / "commons.yaml", site_store), "promote")

        frame = open_report(page, "commons", "rejected")
        thumbnail = frame.locator("#classes img").first
        with page.context.expect_page() as opened:
            thumbnail.click()
        tab = opened.value
        assert tab.url.startswith(wiki.origin)
        assert tab.url.endswith(thumbnail.get_attribute("alt").replace(" ", "_"))
        assert tab.evaluate("[window.opener, document.referrer]") == [None, ""]
        assert len(page.context.pages) == 2
        tab.close()
    expect(frame.locator("#classes")).to_be_visible()


def test_commands_in_a_report_are_set_as_code(page):
    verdict = open_report(page, "birds", "rejected").locator("#verdict")
    assert "imagepipeline models rollback" in verdict.locator("code").all_inner_texts()
    assert "`" not in verdict.inner_text()


def test_the_training_charts_mark_the_epoch_that_was_kept(page, birds):
    run = Run.open((birds.store / birds.history().promotions[1].run).uri)
    (phase,) = run.result("train").summary["training"]["phases"]
    assert phase["kept_epoch"] < phase["epochs"]
    chart = open_report(page, "birds").locator("#training svg").first
    points = chart.locator("polyline.validation").get_attribute("points").split()
    dot = chart.locator("circle.validation")
    assert f"{dot.get_attribute('cx')},{dot.get_attribute('cy')}" == points[phase["kept_epoch"] - 1]
    expect(chart.locator("..")).to_contain_text(f"epoch {phase['kept_epoch']}, whose weights were kept")


def test_a_report_says_what_has_become_of_its_version(page):
    frame = open_report(page, "birds", "promoted as 2")
    expect(frame.locator("#since")).to_have_text("Version 2 has been rolled back. Version 1 is current.")
    expect(open_report(page, "birds", "unchanged").locator("#since")).to_contain_text("found nothing new")
    assert open_report(page, "birds").locator("#since").count() == 0
