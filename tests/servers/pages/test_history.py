"""The list of models and a model's page, which must agree with each other and with the registry."""

import pytest
from playwright.sync_api import expect

from imagepipeline.artifacts.registry import Registry
from imagepipeline_data.storage.documents import FORMAT_VERSION
from tests.support.pages_server import open_model, open_models


def copy_of(birds, name, entries):
    """Another model, whose history is the start of that of "birds"."""
    registry = Registry(birds.store, name)
    for entry in birds.history().entries[:entries]:
        registry.append(entry, after=registry.history())
    return registry


def row_of(frame, name):
    return frame.locator("tr", has=frame.get_by_role("link", name=name, exact=True))


@pytest.fixture(scope="module")
def withdrawn(birds):
    return copy_of(birds, "withdrawn", 4).history()


def test_the_list_tells_of_a_rollback_and_links_to_the_current_versions_report(page, withdrawn):
    row = row_of(frame := open_models(page), "withdrawn")
    expect(row.locator("[data-title='Last event']")).to_contain_text("rollback to 1")
    for name in ("withdrawn", "birds"):
        row = row_of(open_models(page), name)
        expect(row).to_contain_text("after a rollback from 2")
        row.get_by_role("link", name="Report").click()
        expect(frame.locator("#verdict h2")).to_have_text("Promoted to version 1")
    row_of(open_models(page), "birds").get_by_role("link", name="rejected").click()
    expect(frame.locator("#verdict h2")).to_have_text("Not promoted")


def test_after_a_rollback_the_chart_ends_at_the_current_versions_score(page, withdrawn):
    first, second = (verdict.published.score for verdict in withdrawn.promotions.values())
    assert first != second
    chart = open_model(page, "withdrawn").locator(".chart")
    kept, left = chart.locator("circle.promoted"), chart.locator("circle.rollback")
    assert left.text_content().strip() == f"{second}, promoted, then rolled back"
    lines = chart.locator(".trend").all()
    assert {line.get_attribute("y2") for line in lines} == {kept.get_attribute("cy")}
    assert lines[-1].get_attribute("x2") == "100%"
    expect(chart.locator(".current")).to_have_text("version 1")


def test_after_an_unchanged_run_the_list_and_the_versions_give_the_same_dates(page, birds):
    copy_of(birds, "steady", 2)
    dates = "[data-title='Data as of']"
    listed = row_of(open_models(page), "steady").locator(dates).inner_text()
    assert listed == "2026-03-10 00:00\nunchanged on 2026-03-12 00:00"
    assert open_model(page, "steady").locator(f"#versions {dates}").inner_text() == listed


def test_a_verdict_is_one_sentence_that_opens_to_its_reasons(page, birds):
    rejected, rollback, promoted = open_model(page, "birds").locator("#verdicts td.whole").all()[:3]
    assert "imagepipeline models rollback" in rejected.locator("code").all_inner_texts()
    assert "`" not in rejected.inner_text()
    assert rollback.inner_text() == "It takes gulls for <b>terns</b>."
    summary, *reasons = birds.history().promotions[2].reasons
    assert promoted.inner_text().strip() == summary
    promoted.locator("summary").click()
    assert promoted.locator("li").all_inner_texts() == reasons


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("cut", b"{", "As a last resort"),
        ("later", b'{"format": %d}' % (FORMAT_VERSION + 1), "Upgrade ImagePipeline"),
    ],
)
def test_a_history_that_cannot_be_read_hides_no_other_model(page, viewer, birds, name, content, words):
    entry = copy_of(birds, name, 1).journal.entry(1)
    entry.remove()
    entry.write_bytes(content)
    frame = open_model(page, "birds")
    frame.get_by_role("link", name="Models", exact=True).click()
    expect(frame.locator("p", has_text=f"{name} cannot be shown.")).to_contain_text(words)
    expect(row_of(frame, "birds")).to_be_visible()
    assert "`" not in frame.locator("body").inner_text()
    assert words in viewer.get(f"/imagepipeline/models/{name}").text
