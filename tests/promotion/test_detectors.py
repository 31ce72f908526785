"""A detector is judged by the answers that its users get."""

import functools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.runs import Run
from tests.support import tiny
from tests.support.verdicts import beside_report, details, reasons, rows_of


@functools.cache
def blends():
    """200 reddish and 480 greenish ones, a fifth of which could be either."""
    shares = np.random.default_rng(0).normal(np.repeat([0.38, 0.62], [200, 480]), 0.1)
    return [
        tiny.as_jpeg(Image.blend(tiny.picture("red", number), tiny.picture("green", number), share), 75)
        for number, share in enumerate(shares)
    ]


def write_overlapping_photos(project, rare, common):
    shutil.rmtree(project.photos)
    project.give_the_model_outputs(2)
    for label, numbers in ((rare, range(200)), (common, range(200, 680))):
        (project.photos / label).mkdir(parents=True)
        for number in numbers:
            (project.photos / label / f"{number}.jpg").write_bytes(blends()[number])


def detecting(label):
    return "name=detector", f"promote.detector={{class: {label}, precision: 0.9, prevalence: 0.01}}"


@pytest.mark.parametrize(
    ("rare", "common", "unsure"), [("logo", "other", "unsure"), ("unknown", "unsure", "(unsure)")]
)
def test_every_score_is_that_of_what_predict_says(project, rare, common, unsure):
    write_overlapping_photos(project, rare, common)
    result = project.run(*detecting(rare), "train.folds=2")
    rows = rows_of(beside_report(result, "predictions.csv"))
    said = [
        each["label"]
        for each in project.json("predict", "detector", *(project.photos / row["key"] for row in rows))
    ]
    assert said == [row["predicted"] for row in rows]
    assert set(said) == {rare, common, unsure}
    recall = {
        label: np.mean([word == label for word, row in zip(said, rows, strict=True) if row["label"] == label])
        for label in (rare, common)
    }
    balanced, scores = np.mean(list(recall.values())), details(result, "metrics.json")["test"]
    assert {label: each["recall"]["value"] for label, each in scores["classes"].items()} == pytest.approx(
        recall
    )
    assert sum(cell["pictures"] for cell in scores["confusion"] if cell["predicted"] == unsure) == said.count(
        unsure
    )
    assert result["metrics"]["balanced_accuracy"] == pytest.approx(balanced)
    assert project.json("models", "show", "detector")["balanced_accuracy"] == pytest.approx(balanced)
    uncut = Run.open(result["run"]).result("fold-0").summary["fold"]["accuracy"]
    assert details(result, "metrics.json")["cross_validation"]["folds"][0]["accuracy"] < uncut

    project.command("models", "export", "detector", out := project.folder / "out", "--forms", "saved_model")
    page, card = Path(result["report"]).read_text(), (out / "MODEL_CARD.md").read_text()
    assert all(f"{balanced:.1%}" in text for text in (reasons(result), page, card))
    assert f'<span title="{unsure}">' in page and f"the answer is `{unsure}`" in card
    project.command("score", "detector", project.photos, "--out", project.folder / "scores.csv")
    assert {row["label"] for row in rows_of(project.folder / "scores.csv")} == set(said)
    served = tf.saved_model.load(str(out / "saved_model")).signatures["serving_default"]
    hedged = project.photos / rows[said.index(unsure)]["key"]
    assert served(image_bytes=tf.constant([hedged.read_bytes()]))["label"].numpy().tolist() == [
        unsure.encode()
    ]


def test_floors_and_comparisons_feel_the_threshold(project):
    write_overlapping_photos(project, "logo", "other")
    shutil.copytree(
        project.photos, more := project.folder / "more", ignore=shutil.ignore_patterns("*[1-9].jpg")
    )
    extra = (f"test_sets.more={more}", "promote.min_class_recall.logo=0.9")
    plain = project.run("name=detector", *extra)
    assert plain["version"] == 1

    strict = project.run(*detecting("logo"), *extra)
    assert 'significantly below its floor: "logo"' in reasons(strict)
    assert re.search(r"It is worse than version 1.*Its threshold costs", reasons(strict))
    [compared] = details(strict)["comparisons"]
    assert compared["difference"]["candidate"] == pytest.approx(strict["metrics"]["balanced_accuracy"])
    assert (
        strict["metrics"]["test_sets"]["more"]["accuracy"]
        < plain["metrics"]["test_sets"]["more"]["accuracy"] - 0.05
    )

    assert project.run(*detecting("logo"), *extra, "promote.override=precision matters more")["version"] == 2
    [compared] = details(project.run(*detecting("logo"), *extra, "train.seed=1"))["comparisons"]
    assert compared["difference"]["version"] == pytest.approx(strict["metrics"]["balanced_accuracy"])


def test_a_threshold_that_never_applies_is_not_given_as_the_cut(project):
    shutil.rmtree(project.photos / "blue")
    project.give_the_model_outputs(2)
    result = project.run(*detecting("red"), "promote.min_test_pictures=10")
    version = Registry(project.store, "detector").current()
    page, card = Path(result["report"]).read_text(), (version.folder / "MODEL_CARD.md").read_bytes().decode()
    assert (
        "with no threshold" in reasons(result) and "No threshold applies" in page and "None applies" in card
    )
    card = "".join(card.split("```")[::2])  # Its example is the same for every model.
    assert not any("threshold of 0" in text or "unsure" in text for text in (reasons(result), page, card))
    assert version.decision.threshold.score == 0.5
