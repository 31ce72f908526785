"""A model of several labels, from its first version through the gate to every way of using it."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import imagepipeline
from tests.support import collages, tiny


def rows_of(file):
    with Path(file).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def relabel(project, change, more=()):
    labels = collages.write_collages(project.folder / "collages") | dict(more)
    changed = {file: change(int(file.stem), list(names)) for file, names in labels.items()}
    collages.write_manifest(project.folder / "labels.csv", changed)


def reasons(result):
    return " ".join(result["verdict"]["reasons"])


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return collages.write_collages(tmp_path_factory.mktemp("new"), range(1000, 1016))


@pytest.fixture(scope="module")
def predicted(first_version, new):
    return first_version[0].json("predict", "tiny", *new)


def test_the_first_version_is_promoted_and_a_repeat_is_unchanged(first_version, project):
    result = first_version[1]
    assert (
        result["version"] == 1 and min(result["metrics"][name] for name in ("f1", "average_precision")) > 0.95
    )
    page = Path(result["report"]).read_text()
    assert "Average precision" in page and "Mean F1" in page and "Confusion" not in page
    assert {"predicted", "score:red"} < rows_of(Path(result["report"]).with_name("predictions.csv"))[0].keys()
    assert "thresholds" in project.command("models", "show", "tiny")
    assert project.run()["verdict"]["outcome"] == "unchanged"


def test_predict_gives_every_label_or_none(first_version, new, predicted):
    assert [tuple(sorted(each["labels"])) for each in predicted] == list(new.values())
    assert [each["label"] for each in predicted] == [[*each["labels"], "none"][0] for each in predicted]
    line = first_version[0].command("predict", "tiny", list(new)[7])
    assert re.fullmatch(r".*\t(\w+;){2}\w+\t([\d.]+;){2}[\d.]+\n", line)


def test_score_writes_the_same_labels(project, new, predicted):
    folder = next(iter(new)).parent
    (folder / "0 empty.jpg").touch()
    lenient = "--set=preprocess.max_rejected=0.1"
    for name in ("out.parquet", "out.csv") * 2:
        (project.store / "cache/receipts").remove()  # So the file is known by its form.
        summary = project.json("score", "tiny", folder, "--out", project.folder / name, lenient)
    broken, *rows = pq.read_table(project.folder / "out.parquet").sort_by("key").to_pylist()
    assert broken["error"] and broken["labels"] is None
    for row, each in zip(rows, predicted, strict=True):
        assert (row["label"], row["labels"]) == (each["label"], each["labels"])
        assert row["scores"] == pytest.approx([each["scores"][name] for name in each["labels"]], abs=1e-5)
    texts = {row["key"]: row["labels"] for row in rows_of(project.folder / "out.csv")}
    assert all(texts[row["key"]] == ";".join(row["labels"]) for row in rows)
    shares = {row["label"]: row["share"] for row in summary["classes"]}
    assert shares == {"blue": 0.5, "green": 0.5, "red": 0.5, "none": 0.125} and summary["drift"] is False


def test_every_exported_form_agrees(project, new, predicted):
    project.command("models", "export", "tiny", out := project.folder / "out")
    labels = [each["labels"] for each in predicted]
    assert [each["labels"] for each in imagepipeline.load(out).predict(new)] == labels

    saved = tf.saved_model.load(str(out / "saved_model"))
    answer = saved.signatures["serving_default"](image_bytes=tf.constant([file.read_bytes() for file in new]))
    assert [[*np.compress(row, collages.LABELS)] for row in answer["present"].numpy()] == list(
        map(sorted, labels)
    )
    assert [word.decode() for word in answer["label"].numpy()] == [each["label"] for each in predicted]

    example = re.search(r"## `model.onnx`.*?```python\n(.*?)```", (out / "MODEL_CARD.md").read_text(), re.S)[
        1
    ]
    collages.collage(["red", "blue"], 5000).save(out / "photo.jpg")
    assert subprocess.check_output([sys.executable, "-c", example], cwd=out).startswith(b"blue;red ")
    agreement = json.loads((out / "version.json").read_text())["agreement"]
    assert agreement.keys() == {"model.onnx", "saved_model", "model.keras", "pixels_of"}
    assert all(each["same_label"] == each["pictures"] >= 32 for each in agreement.values())


def test_a_new_label_is_compared_on_the_others(project):
    relabel(
        project,
        lambda _, names: names,
        collages.write_collages(project.folder / "more", range(400, 480), ["yellow"]),
    )
    project.give_the_model_outputs(4)
    result = project.run("promote.margin=0.1")
    assert result["version"] == 2 and "on their shared classes" in reasons(result)


def test_a_label_that_old_pictures_gain_is_no_accident_if_it_is_new(project):
    relabel(project, lambda _, names: names + ["warm"] * ("red" in names))
    project.give_the_model_outputs(4)
    assert project.run("promote.margin=0.1")["version"] == 2


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda at, names: [name for name in names if name != "red" or at < 100], '"red", 111 lost it'),
        (lambda at, names: [*names, "red"] if at > 100 else names, "108 others gained it"),
        (
            lambda _, names: [{"red": "blue", "blue": "red"}.get(each, each) for each in names],
            '80 became "blue"',
        ),
    ],
    ids=["lost", "gained", "swapped"],
)
def test_the_data_check_holds_a_candidate_whose_labels_went_wrong(project, change, finding):
    relabel(project, change)
    result = project.run()
    assert result["version"] is None and finding in reasons(result)


def test_a_worse_model_is_rejected_by_its_mean_f1(project):
    result = project.run("train.learning_rate=0.0001")
    assert (
        "is worse than version 1" in reasons(result)
        and "Points of mean F1" in Path(result["report"]).read_text()
    )


def test_each_detector_target_sets_its_own_threshold_and_folds_find_suspects(project):
    relabel(project, lambda at, names: {7: ["red"], 15: ["red"], 8: ["green"], 16: ["green"]}.get(at, names))
    targets = [{"class": name, "precision": 0.5, "prevalence": 0.5} for name in ("red", "blue")]
    folds = ("train.folds=2", "train.epochs=40", "train.patience=null")  # Half the pictures need more epochs.
    result = project.run(f"promote.detectors={json.dumps(targets)}", "promote.override=why not", *folds)
    thresholds = project.registry.current().decision.thresholds
    assert max(thresholds["red"], thresholds["blue"]) < 0.3 < thresholds["green"]
    page = Path(result["report"]).read_text()
    assert page.count("<h2>Detecting") == 2 and "may lack" in page and "may not be" in page
    first = {
        Path(row["key"]).stem: row for row in rows_of(Path(result["report"]).with_name("suspects.csv"))[:3]
    }
    assert (first["7"]["missing"], first["15"]["missing"]) == ("blue;green", "blue;green")
    assert first["8"]["wrong"] == "green"


def test_a_version_of_the_other_task_needs_an_override(project):
    tiny.write_photos(project.photos)
    single = ["task=single_label", "source={manifest: null, folder: " + str(project.photos) + "}"]
    assert "that version's task is multi_label" in reasons(project.run(*single))
    assert project.run(*single, "promote.override=one label will do")["version"] == 2


def test_compare_ranks_by_the_mean_f1(project):
    best, worst = project.json("compare", project.job, "--vary", "train.learning_rate=0.0001,0.1")
    assert best["settings"] == {"train.learning_rate": 0.1} and best["balanced_accuracy"] > 0.9
    assert (
        worst["difference"]["value"] == pytest.approx(worst["f1"] - best["f1"])
        and worst["difference"]["high"] < 0
    )


def test_picked_pictures_come_back_with_their_labels(project, new):
    pool, sheet = next(iter(new)).parent, project.folder / "round.csv"
    picked = project.json("pick", "tiny", pool, "--count=16", "--out", project.folder / "tasks.json")
    tasks = json.loads(Path(picked["out"]).read_text())
    said = {
        pool / task["data"]["key"]: task["predictions"][0]["result"][0]["value"]["choices"] for task in tasks
    }
    assert said == {file: list(names) for file, names in new.items()}
    assert 'choice="multiple"' in picked["label_config"]

    project.json("pick", "tiny", pool, "--count=16", "--out", sheet)
    rows = [row | {"label": row["suggested"]} for row in rows_of(sheet)]
    with sheet.open("w", newline="") as stream:
        csv.writer(stream).writerows([rows[0], *(row.values() for row in rows)])
    result = imagepipeline.run(
        project.job, [f"source.corrections={sheet}"], store=project.store.root.uri, until="preprocess"
    )
    assert result["dataset"]["images"] == 320 + 16


def test_unknown_pictures_have_no_labels_and_count_against_each_labels_floor(project):
    result = project.run("promote.unknown=0.5", "promote.min_class_recall.red=0.99")
    assert 'Recall in the test split is significantly below its floor: "red"' in reasons(result)


def test_the_lists_show_the_mean_f1_with_its_interval(first_version):
    project, result = first_version
    [model], [version] = project.json("models", "list"), project.json("models", "list", "tiny")
    assert model["score"] == version["score"] and version["score"]["value"] == result["metrics"]["f1"]
    for name in ([], ["tiny"]):
        head, row = project.command("models", "list", *name).splitlines()[:2]
        assert (
            "mean F1" in head and "balanced" not in head and f"({100 * model['score']['low']:.1f} to " in row
        )


def test_each_label_has_its_own_map(first_version):
    model = imagepipeline.load("tiny", store=first_version[0].store.root.uri)
    for label, quarter in (("red", np.s_[:7, :7]), ("blue", np.s_[8:, :7])):
        [explanation] = model.explain(collages.collage(("red", "blue"), 0), label)
        heat = np.array(explanation["map"])
        assert sorted(explanation["labels"]) == ["blue", "red"] and heat[quarter].sum() > 0.7 * heat.sum()
        assert explanation["neighbours"][0]["label"] == "blue;red"


def test_a_picture_is_broken_once_any_label_that_it_is_known_to_have_or_lack_is_wrong(project):
    relabel(project, lambda number, names: [*names, "?green"] if number % 16 == 0 else names)
    result = project.run("train.epochs=1", "train.learning_rate=0.0001", "promote.override=a weak one")
    rows = rows_of(Path(result["report"]).with_name("predictions.csv"))
    wrong = [row["key"] for row in rows if "?" not in row["label"] and row["label"] != row["predicted"]]
    found = project.json("models", "diff", "tiny", 1, 2)
    assert wrong and found["broken"] == sorted(wrong) and found["data"]["relabelled"] == 20
    assert Path(result["report"]).read_text().count('alt="Heat map"') == 12
