"""The report of a model with 200 awkwardly named classes, in a real browser."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from imagepipeline.artifacts.runs import Run
from imagepipeline.spec import load_job
from imagepipeline.stages import STAGES, run_stage
from imagepipeline_data.sources.catalogue import list_source
from imagepipeline_data.sources.listing import Record, Request, table_of
from imagepipeline_data.storage import Store
from tests.support import tiny
from tests.support.layout import assert_readable_at_any_width
from tests.support.promoters import day
from tests.support.reviewing import reviewing

AWKWARD = '=1+1 <b id="injected">{{ 7*7 }} $(id) ő'
CLASSES = [AWKWARD, *(f"Species number {at}" for at in range(199))]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Of a rejected model with 200 classes, whose pictures have pages and categories as on Commons."""
    folder, random = tmp_path_factory.mktemp("many-classes"), np.random.default_rng(0)
    for at, label in enumerate(CLASSES):
        (folder / "photos" / label).mkdir(parents=True)
        for number in range(5):
            pixels = np.add([at % 6 * 40, at // 6 % 6 * 40, at // 36 * 40], random.normal(30, 25, (6, 7, 1)))
            picture = Image.fromarray(pixels.clip(0, 255).astype("uint8")).resize((40, 40))
            picture.save(folder / "photos" / label / f"{number}.jpg")
    (folder / "photos" / AWKWARD / "empty.jpg").touch()
    model = tiny.write_model_json(folder / "model.json", len(CLASSES))
    settings = [f"model.json={model}", "train.epochs=6", "train.learning_rate=0.05"]
    job = load_job(str(folder / "photos"), [*settings, "promote.min_balanced_accuracy=0.99"])
    store = Store.at(folder / "store")
    listing = list_source(job.source, Request(store, job.name, tiny.SIZE))
    records = [
        Record(**row)._replace(
            page="javascript:alert(1)" if at % 2 else f"https://example.org/wiki/{at}",
            category_path=[row["label"], f"{AWKWARD} {at % 2}"],
            depth=at % 3,
            key=f"http://example.org/{row['key']}" if at % 4 == 1 else row["key"],
        )
        for at, row in enumerate(listing.records.to_pylist())
    ]
    job = job.model_copy(update={"image": job.image.model_copy(update={"size": tiny.SIZE})})
    run = Run.freeze(store, job, day(1), replace(listing, records=table_of(records), notes=(AWKWARD,)))
    for stage in STAGES[1:]:
        outcome = run_stage(run, stage)
    return Path(outcome.summary["report"])


def test_a_browser_shows_200_classes_on_a_page_that_fetches_nothing_and_keeps_names_as_text(page, report):
    requests = []
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri(), timeout=300_000)

    assert requests == [report.as_uri()]
    assert page.inner_text("#verdict h2") == "Not promoted"
    assert page.locator("#classes tbody tr").count() == 200
    assert page.locator("#injected, script").count() == 0
    for section in ("#classes", "#categories", "#data"):
        assert AWKWARD in page.text_content(section)
    assert "empty.jpg" in page.text_content("#data")
    assert page.locator("#mistakes figure").count() == 24
    assert page.locator("#training svg").count() == 3
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    schemes = page.evaluate("[...document.querySelectorAll('main a:has(img)')].map(link => link.protocol)")
    assert set(schemes) == {"https:", "http:", "file:"}
    assert page.evaluate("document.body.scrollHeight") < 10 * 900
    assert page.locator("#verdict").bounding_box()["height"] < 900 / 2
    assert_readable_at_any_width(page)
    assert report.stat().st_size < 1_000_000


def test_the_heat_map_shows_its_counts_without_a_pointer(page, report):
    page.goto(report.as_uri())
    cells, counts = page.locator(".heat rect"), page.locator(".heat text")
    assert counts.all_text_contents() == [title.split()[-1] for title in cells.all_text_contents()]
    cell, count = cells.last.bounding_box(), counts.last.bounding_box()
    assert cell["x"] < count["x"] < count["x"] + count["width"] < cell["x"] + cell["width"]
    assert count["height"] > 9


def test_no_cell_of_the_predictions_is_a_formula(report):
    with report.with_name("predictions.csv").open(encoding="utf-8-sig", newline="") as stream:
        cells = [cell for row in csv.reader(stream) for cell in row]
    assert f"'{AWKWARD}" in cells
    assert not any(cell.startswith("=") for cell in cells)


def test_a_review_finds_one_of_200_classes_by_typing_and_keeps_names_as_text(page, report):
    with reviewing(report.parents[2], "photos") as server:
        page.goto(server.facts["url"])
        first = page.locator(".card").first
        first.wait_for()
        page.keyboard.press("c")
        assert page.locator("#classes button").count() == 200
        page.keyboard.type("number 19")
        assert page.locator("#classes button").first.inner_text() == "Species number 19"
        page.fill("#filter", "injected")
        page.keyboard.press("Enter")
        expect(first.locator(".decision")).to_contain_text(AWKWARD)
        expect(page.locator("#status")).to_contain_text("All saved")
        assert page.locator("#injected").count() == 0
        assert_readable_at_any_width(page)
