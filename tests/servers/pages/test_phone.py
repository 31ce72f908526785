"""A screen of 390 px, of which Airflow's side bar takes a part, and long class names that start alike."""

from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from imagepipeline.stages import run_stage
from tests.support import tiny
from tests.support.layout import assert_readable
from tests.support.pages_server import open_model, open_models, open_report
from tests.support.promoters import evaluated

BIRDS = ("Great spotted woodpecker of the northern forests", "Great spotted woodpecker of the southern hills")
NAMES = [f"{bird}, ring {ring}, {sex}" for ring in range(16) for bird in BIRDS for sex in ("female", "male")]

IS_IN_SIGHT = """element => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    const uppermost = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
    return left >= 0 && right <= innerWidth && element.contains(uppermost);
}"""


@pytest.fixture(scope="module", params=[12, 64], ids=["matrix", "heat map"])
def model(request, site_store, tmp_path_factory):
    """The name of a model with that many classes, and the classes."""
    folder, random, names = tmp_path_factory.mktemp("long"), np.random.default_rng(0), NAMES[: request.param]
    for at, name in enumerate(names):
        (folder / "photos" / name).mkdir(parents=True)
        for number in range(6):
            pixels = np.add([at % 4 * 60, at // 4 % 4 * 60, at // 16 * 60], random.normal(30, 25, (6, 7, 1)))
            picture = Image.fromarray(pixels.clip(0, 255).astype("uint8")).resize((40, 40))
            picture.save(folder / "photos" / name / f"{number}.jpg")
    settings = [
        f"name=long-{len(names)}",
        f"model.json={tiny.write_model_json(folder / 'model.json', len(names))}",
        f"image.size={tiny.SIZE}",
        "train={epochs: 4, learning_rate: 0.05, tensorboard: false}",
        "promote.min_test_pictures=1000",
    ]
    run_stage(evaluated(folder / "photos", site_store, *settings), "promote")
    return f"long-{len(names)}", names


def assert_in_sight_together(row, cells):
    row.evaluate("row => row.scrollIntoView({block: 'center', inline: 'start'})")
    assert cells.count()
    assert [cell.inner_text() for cell in cells.all() if not cell.evaluate(IS_IN_SIGHT)] == []


def test_a_classs_name_and_scores_are_in_sight_together(phone, model):
    frame = open_report(phone, model[0], "rejected")
    assert_readable(frame)
    row = frame.locator("#classes tbody tr").nth(5)
    assert row.locator("th bdi").inner_text() in model[1]
    assert_in_sight_together(row, row.locator("th, td.n"))
    pair = frame.locator("#confusion .stack tbody tr").first
    assert_in_sight_together(pair, pair.locator("td"))


def test_the_confusion_matrix_has_labels_that_differ_and_stay_in_sight(phone, model):
    name, classes = model
    box = open_report(phone, name, "rejected").locator("#confusion .labelled")
    rows, columns = box.locator("tbody th, .down span"), box.locator("thead span, .across span")
    assert len(set(rows.all_inner_texts())) == len(classes)
    assert columns.all_inner_texts() == rows.all_inner_texts()
    box.evaluate("box => { box.scrollIntoView({block: 'end'}); box.scrollTo(1e5, 1e5) }")
    assert rows.last.evaluate(IS_IN_SIGHT)
    assert columns.last.evaluate(IS_IN_SIGHT)

    cell = box.locator(".hit").first
    row, column = (labels.and_(box.locator(f"[title='{label_of(cell)}']")) for labels in (rows, columns))
    cell, row, column = (each.bounding_box() for each in (cell, row, column))
    assert cell["y"] + cell["height"] / 2 == pytest.approx(row["y"] + row["height"] / 2, abs=2)
    assert cell["x"] + cell["width"] / 2 == pytest.approx(column["x"] + column["width"] / 2, abs=2)


def label_of(cell):
    return cell.evaluate("cell => cell.closest('tr')?.cells[0].title ?? cell.textContent.split(' → ')[0]")


def test_the_list_and_a_models_page_fit_and_its_chart_keeps_the_dates_apart(phone):
    row = open_models(phone).locator("tbody tr", has_text="birds")
    assert_in_sight_together(row, row.locator("td:visible"))
    frame = open_model(phone, "birds")
    assert_readable(frame)
    boxes = [date.bounding_box() for date in frame.locator(".chart .date:visible").all()]
    assert len(boxes) >= 2
    assert all(left["x"] + left["width"] < right["x"] for left, right in pairwise(boxes))
    row = frame.locator("#verdicts tbody tr").first
    assert_in_sight_together(row, row.locator("td:visible"))
