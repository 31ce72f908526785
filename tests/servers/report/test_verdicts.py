"""What reports say of detectors, overrides and several labels, and whether it can be read."""

import csv
import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import imagepipeline
from tests.support import collages, tiny
from tests.support.layout import PHONE, assert_readable_at_any_width

LONG = "Great_spotted_woodpecker_of_the_northern_forests"
TWINS = (f"{LONG}_in_winter", f"{LONG}_in_summer")


def open_report(page, result):
    page.goto(Path(result["report"]).as_uri())
    return page.locator("#verdict")


def predictions_of(result):
    with Path(result["report"]).with_name("predictions.csv").open(encoding="utf-8-sig", newline="") as stream:
        return {row["key"]: row for row in csv.DictReader(stream)}


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two classes are the same red, and a detector is asked to tell them apart. It takes an override."""
    folder = tmp_path_factory.mktemp("twins")
    job = tiny.write_job(folder, colours=("green", "blue"), preprocess=tiny.ONE_WORKER)
    tiny.write_model_json(folder / "model.json", 4)
    for at, name in enumerate(TWINS):
        tiny.write_photos(folder / "photos", ["red"], range(100 * at, 100 * at + 80))
        (folder / "photos/red").rename(folder / "photos" / name)
    target = {"class": TWINS[0], "precision": 0.9, "prevalence": 0.1, "required": True}
    settings = [f"promote.detector={json.dumps(target)}", "promote.override=We need one.", "train.folds=2"]
    return imagepipeline.run(job, settings, store=folder / "store")


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    """The results of a first version of several labels, and of the same with too low a threshold."""
    folder = tmp_path_factory.mktemp("several")
    job = collages.write_job(folder, preprocess=tiny.ONE_WORKER)
    labels = collages.write_collages(folder / "collages")
    wrong = {file: ("red",) for file in labels if int(file.stem) % 32 == 0}
    collages.write_manifest(folder / "labels.csv", labels | wrong)
    lax = "promote.detectors=[{class: green, precision: 0.1, prevalence: 0.5}]"
    return [imagepipeline.run(job, settings, store=folder / "store") for settings in ([], [lax])]


def test_long_names_and_every_column_can_be_read_at_any_width(page, twins, several):
    open_report(page, twins)
    expect(page.locator("#next")).to_contain_text(f"{TWINS[1]} and {TWINS[0]}")
    expect(page.locator("#detector h2")).to_contain_text(TWINS[0])
    assert_readable_at_any_width(page)
    open_report(page, several[1])
    assert_readable_at_any_width(page)


def test_on_a_phone_the_bar_shows_every_section(page, twins):
    page.set_viewport_size(PHONE)
    open_report(page, twins)
    links = page.locator("nav a").all()
    assert len(links) > 8
    for link in links:
        expect(link).to_be_in_viewport(ratio=1)


def test_an_override_does_not_look_like_a_promotion_on_merit(page, twins, several):
    colours = [
        open_report(page, result).evaluate("verdict => getComputedStyle(verdict).borderLeftColor")
        for result in (several[0], several[1], twins)
    ]
    assert len(set(colours)) == 3
    expect(page.locator("#verdict h2")).to_have_text("Promoted to version 1 by override")


def test_a_detector_that_misses_its_target_on_test_says_so(page, twins):
    expect(open_report(page, twins)).to_contain_text(re.compile(r"On the test split .* misses the target"))
    row = page.locator("#detector tbody tr", has_text="Test")
    expect(row.locator("[data-title=Precision]")).to_contain_class("upset")


def test_several_labels_are_judged_by_a_named_mean_f1_and_a_loss_to_thresholds_says_so(page, several):
    first, lax = several
    f1 = f"{first['metrics']['f1']:.1%}"
    expect(open_report(page, first).locator(".summary")).to_contain_text(f"a mean F1 of {f1}")
    expect(page.locator(".tile", has_text="Mean F1").locator("b")).to_have_text(f1)

    verdict = open_report(page, lax)
    expect(verdict.locator(".summary")).to_contain_text(re.compile("mean F1.*because of its thresholds"))
    expect(verdict.locator(".differences small")).to_have_text(re.compile(r"-[\d.]+ to -[\d.]+"))
    expect(verdict).to_contain_text("right of the dashed margin, at -2.0.")
    expect(verdict).to_contain_text("This is how things stood when the run ended.")


def test_the_figure_under_a_mistake_is_that_of_the_label_before_it(page, several):
    open_report(page, several[1])
    rows, named = predictions_of(several[1]), set()
    for card in page.locator("#mistakes figure").all():
        row = rows[card.locator("img").get_attribute("alt")]
        label, figure = re.search(r"(\w+) ([\d.]+)%", card.inner_text()).groups()
        assert float(figure) == pytest.approx(100 * float(row[f"score:{label}"]), abs=0.06)
        named.add(label in row["predicted"])
    assert named == {True, False}, "labels that were wrongly given, and labels that were missed"
