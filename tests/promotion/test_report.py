import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import sync_playwright

from imagepipeline.artifacts.runs import Run
from imagepipeline.artifacts.trainings import TrainingFacts
from imagepipeline.report.charts import Axis, learning_curve
from imagepipeline.report.markup import short_names, with_code
from imagepipeline.spec import load_job
from imagepipeline.stages import STAGES, run_stage
from imagepipeline_data.sources.catalogue import list_source
from imagepipeline_data.sources.listing import Record, Request, table_of
from imagepipeline_data.storage import Store
from tests.support import tiny
from tests.support.promoters import day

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


def test_a_browser_shows_200_classes_on_a_page_that_fetches_nothing_and_keeps_names_as_text(report):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-sandbox"])
        page, requests = browser.new_page(viewport={"width": 1200, "height": 800}, offline=True), []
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
        schemes = page.evaluate(
            "[...document.querySelectorAll('main a:has(img)')].map(link => link.protocol)"
        )
        assert set(schemes) == {"https:", "http:", "file:"}
        width, height = page.evaluate("[document.documentElement.scrollWidth, document.body.scrollHeight]")
        assert width <= 1200
        assert height < 10 * 800
    assert report.stat().st_size < 1_000_000


def test_no_cell_of_the_predictions_is_a_formula(report):
    with report.with_name("predictions.csv").open(encoding="utf-8-sig", newline="") as stream:
        cells = [cell for row in csv.reader(stream) for cell in row]
    assert f"'{AWKWARD}" in cells
    assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.parametrize(
    "values", [[0, 0], [1, 1], [0.3, 0.3], [-0.025, 0.01], [2e-9, 3e30], [0.8123, 0.8124]]
)
def test_an_axis_holds_its_values_with_a_few_ticks(values):
    axis = Axis.around(values)
    assert all(-1e-6 <= axis.share(value) <= 1 + 1e-6 for value in values)
    assert 2 <= len(axis.ticks) <= 8


def test_a_diverged_loss_leaves_a_gap_in_the_curve():
    chart = learning_curve([{"loss": 1.0, "validation_loss": None}, {"loss": float("nan")}], "loss")
    assert chart.lines == {"train": [(1, 1)], "validation": []}


def test_a_thinned_curve_keeps_the_kept_epoch():
    points = learning_curve([{"loss": 1.0}] * 1000, "loss", kept=499).lines["train"]
    assert len(points) <= 301
    assert (499, 1) in points


@pytest.mark.parametrize(("fine_tuned", "kept"), [(2, 12), (0, 7)])
def test_the_kept_epoch_is_counted_across_phases_and_follows_an_undone_fine_tuning(fine_tuned, kept):
    phases = [
        {"phase": "head", "epochs": 10, "kept_epoch": 7},
        {"phase": "fine_tune", "epochs": 3, "kept_epoch": fine_tuned},
    ]
    assert TrainingFacts.model_construct(phases=phases).kept_epoch == kept


@given(
    st.lists(
        st.lists(st.sampled_from(["Great spotted woodpecker ", "a", "b ", "…"]), min_size=1).map("".join)
    )
)
def test_no_two_shortened_names_are_the_same(names):
    short = short_names(list(dict.fromkeys(names)))
    assert len(set(short.values())) == len(set(names))
    assert all(len(each) <= 24 for each in short.values())


def test_long_names_are_cut_and_those_that_then_clash_are_numbered():
    short = {
        "Heron": "Heron",
        "Great spotted woodpecker, male": "Great spotted woo… #2",
        "Great spotted woodpecker, female": "Great spotted woo… #3",
        "Great_crested_grebe_in_winter": "Great_crested_grebe_in_…",
    }
    assert short_names(list(short)) == short


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Run `a <b>`, or (`c`).", "Run <code>a &lt;b&gt;</code>, or (<code>c</code>)."),
        ('The class "a `b` c" has <i>', "The class &#34;a `b` c&#34; has &lt;i&gt;"),
        ('Add `ignore: ["*_mask*"]`.', "Add <code>ignore: [&#34;*_mask*&#34;]</code>."),
        ("it`s o`clock", "it`s o`clock"),
    ],
)
def test_backticks_become_code_but_not_in_a_users_names(message, shown):
    assert with_code(message) == shown
