"""The list of models and a model's page, which must agree with each other and with the registry."""

import pytest
from playwright.sync_api import expect

import imagepipeline
from imagepipeline.artifacts.history import Rollback
from imagepipeline.artifacts.registry import Registry
from imagepipeline_data.storage.documents import FORMAT_VERSION
from tests.support import collages
from tests.support.pages_server import open_model, open_models, open_report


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


def test_an_old_rejection_says_which_version_has_become_current_since(page, server, birds):
    assert open_report(page, "birds", "rejected").locator("#since").count() == 0
    restored = copy_of(birds, "restored", 5)
    restored.append(Rollback(version=2), after=restored.history())
    run_id = restored.history().verdicts[-1].run.rpartition("/")[2]
    with page.context.new_page() as tab:
        tab.goto(f"{server.url}/imagepipeline/models/restored/reports/{run_id}")
        expect(tab.locator("#verdict")).to_contain_text("version 1 stays current")
        expect(tab.locator("#since")).to_have_text("Since this run, version 2 has become current.")


@pytest.fixture(scope="module")
def forced(site_store, tmp_path_factory):
    """The scores of a poor model of several labels, which an override promoted."""
    settings = ["name=forced", "train.epochs=1", "train.learning_rate=0.001"]
    settings += ["promote.min_balanced_accuracy=0.99", "promote.override=We need one."]
    job = collages.write_job(tmp_path_factory.mktemp("forced"))
    return imagepipeline.run(job, settings, store=site_store.root.uri)["metrics"]


def test_several_labels_show_their_mean_f1_everywhere_written_as_the_report_writes_it(page, forced):
    f1 = f"{forced['f1']:.1%}"
    assert f1 != f"{forced['balanced_accuracy']:.1%}"
    listed = row_of(open_models(page), "forced").locator("[data-title='Test score']").inner_text()
    assert listed.startswith(f"{f1} (") and listed.endswith("mean F1")
    frame = open_model(page, "forced")
    assert frame.locator("[data-title='Test score']").all_inner_texts() == [listed, listed]
    expect(frame.locator("h2").first).to_have_text("Mean F1, by the date of the data")
    expect(frame.locator(".chart circle")).to_contain_text(f1)
    tile = open_report(page, "forced").locator(".tile", has_text="Mean F1")
    assert listed.startswith(f"{tile.locator('b').inner_text()} ({tile.locator('small').inner_text()})")


def test_an_override_is_marked_wherever_its_version_shows(page, forced):
    expect(row_of(open_models(page), "forced")).to_contain_text("by override")
    frame = open_model(page, "forced")
    for part in ("#versions", "#verdicts [data-title=Verdict]", ".legend", ".chart circle.overridden"):
        expect(frame.locator(part)).to_contain_text("by override")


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
