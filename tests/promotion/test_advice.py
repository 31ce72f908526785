import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from imagepipeline.report.advice import backbone_to_try, what_to_try
from imagepipeline.spec import parse_job
from imagepipeline.tasks.probe import FOLDS
from imagepipeline.tasks.single_label.out_of_fold import SingleLabelOutOfFold, out_of_fold_odds
from tests.support import tiny


def advice(centres, sizes):
    random, truth = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    features = (centres[truth] + random.normal(size=(len(truth), centres.shape[1]))).astype("float32")
    rows = np.arange(len(truth))
    out_of_fold = out_of_fold_odds(lambda: [(rows, features)], truth, rows % FOLDS, len(sizes))
    return what_to_try(SingleLabelOutOfFold(pa.table({}), "abcd"[: len(sizes)], truth, *out_of_fold))


def test_the_curve_rises_while_labels_are_few_and_is_flat_once_they_are_enough():
    hungry, sated = advice(3 * np.eye(3, 400), [150] * 3), advice(3 * np.eye(3, 4), [1000] * 3)
    assert [labels for labels, _ in hungry["curve"]] == [45, 90, 180, 405]
    assert hungry["gain"]["low"] > 0 and sated["gain"]["low"] < 0 < sated["gain"]["high"] < 0.02
    assert hungry["pairs"] == sated["pairs"] == []


def test_a_rare_class_needs_pictures():
    [row] = advice(4 * np.eye(3, 100), [300, 10, 300])["classes"]
    assert (row["label"], row["pictures"]) == ("b", 10)


def test_the_report_names_two_classes_that_are_one(project):
    for number in range(80):
        tiny.picture("red", 500 + number).save(project.photos / f"green/{number:03d}.jpg")
    page = Path(project.run()["report"]).read_text()
    section = re.sub("<[^>]*>", "", page.partition('<section id="next">')[2].partition("</section>")[0])
    assert re.search(r"green and red: [\d.]+% of the first are taken for the second", section)
    assert "Labelled pictures" in section and "blue" not in section
    assert "next backbone to try is dinov2-small at 154 px" in section and "--set model.json=null" in section


@pytest.mark.parametrize(
    ("model", "size", "options"),
    [
        ({}, 154, "--set model.backbone=dinov2-base --set image.size=154"),
        ({}, 224, "--set model.backbone=dinov2-base --set image.size=154"),
        ({"weights": "local"}, 112, "--set model.backbone=dinov2-small --set image.size=154"),
        ({"backbone": "resnet50"}, 160, "--set model.backbone=dinov2-small --set image.size=154"),
        (
            {"backbone": "DINOv2_base", "weights": "local"},
            154,
            "--set model.backbone=siglip2-base --set image.size=224 --set model.weights=null",
        ),
        ({"backbone": "siglip2-base"}, 224, None),
    ],
)
def test_the_next_rung_comes_with_the_options_that_reach_it(model, size, options):
    job = parse_job({"name": "pets", "source": {"folder": "."}, "model": model, "image": {"size": size}})
    assert (backbone_to_try(job) or {}).get("options") == options
