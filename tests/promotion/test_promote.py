import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from imagepipeline.artifacts.registry import Registry
from imagepipeline.spec import load_job
from imagepipeline.spreadsheets import write_csv
from imagepipeline.stages import promote, run_stage
from imagepipeline.stages.ingest import ingest
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from tests.support import tiny
from tests.support.promoters import day
from tests.support.verdicts import beside_report, reasons, rows_of

ANOTHER = "train.epochs=7"
USELESS = ("train.learning_rate=1e-9", "train.epochs=1")


def test_every_test_picture_is_predicted_exactly_once(project):
    run = project.evaluated()
    result = run_stage(run, "promote").summary
    rows = rows_of(beside_report(result, "predictions.csv"))
    test = Dataset.open(run.output("preprocess")).split("test", ["key"])["key"].to_pylist()
    assert sorted(row["key"] for row in rows) == sorted(test)
    accuracy = np.mean([row["label"] == row["predicted"] for row in rows])
    assert run.result("evaluate").summary["metrics"]["accuracy"] == pytest.approx(accuracy)
    assert accuracy > 0.9


def test_a_run_with_nothing_new_makes_no_version_and_imports_nothing_heavy(project):
    script = """if True:
        import json, sys, imagepipeline
        result = imagepipeline.run(sys.argv[1], store=sys.argv[2])
        print(json.dumps([result, sorted({"tensorflow", "sklearn", "scipy", "jinja2"} & set(sys.modules))]))
    """
    printed = subprocess.check_output([sys.executable, "-c", script, project.job, project.store.root.uri])
    result, heavy = json.loads(printed)
    assert heavy == []
    assert (result["verdict"]["promoted"], result["verdict"]["outcome"], result["version"]) == (
        False,
        "unchanged",
        1,
    )
    assert result["report"] == project.registry.version(1).report.uri
    assert len(project.registry.versions()) == 1


def test_promoting_a_run_twice_changes_nothing(project):
    run = project.evaluated(ANOTHER)
    first = promote.run(run)
    files = sorted(path for path, _ in project.store.root.walk())
    assert promote.run(run).summary == first.summary
    assert sorted(path for path, _ in project.store.root.walk()) == files
    assert (first.summary["version"], first.summary["verdict"]["promoted"]) == (2, True)


def test_a_worse_model_is_rejected_with_a_report_and_counted_until_an_override_promotes_it(project):
    first, second = project.run(*USELESS), project.run(*USELESS)
    assert (first["verdict"]["promoted"], first["version"], first["current_version"]) == (False, None, 1)
    assert "It is worse than version 1" in reasons(first)
    assert "Not promoted" in Path(first["report"]).read_text()
    assert (
        json.loads(beside_report(first, "verdict.json").read_text())["reasons"] == first["verdict"]["reasons"]
    )
    assert [first["rejections_in_a_row"], second["rejections_in_a_row"]] == [1, 2]

    forced = project.run(*USELESS, "promote.override=for a drill")
    assert (forced["version"], forced["rejections_in_a_row"]) == (2, 0)
    assert project.json("models", "show", "tiny")["override"] == "for a drill"
    assert project.registry.history().baseline == 2

    project.registry.roll_back()
    again = project.run(*USELESS, "train.seed=1", "promote.override=For a  drill")
    assert (again["verdict"]["outcome"], again["current_version"]) == ("rejected", 1)
    assert "has already promoted version 2, and one reason overrides once" in reasons(again)


def test_what_descends_from_a_plain_file_says_so_and_is_no_baseline(project):
    project.command("models", "export", "tiny", project.folder / "out", "--forms", "keras")
    plain = shutil.copy(project.folder / "out/model.keras", project.folder / "old.keras")
    first = project.run("name=heir", f"model.warm_start={plain}")
    second = project.run("name=heir", "model.warm_start={model: heir}")
    registry = Registry(project.store, "heir")
    for result, version in zip((first, second), registry.versions(), strict=True):
        assert "may have seen the test pictures" in reasons(result)
        assert "may have seen the test pictures" in (version.folder / "MODEL_CARD.md").read_bytes().decode()
    assert not any(each.baseline for each in registry.verdicts())


def test_older_data_never_replaces_newer_whichever_run_ends_first(project):
    older, newer = (
        project.evaluated(ANOTHER, "promote.override=please", as_of=day(11)),
        project.evaluated(as_of=day(12)),
    )
    assert run_stage(newer, "promote").summary["verdict"]["outcome"] == "unchanged"
    result = run_stage(older, "promote").summary
    assert (result["verdict"]["outcome"], result["current_version"], result["rejections_in_a_row"]) == (
        "outdated",
        1,
        0,
    )
    assert project.run(ANOTHER, as_of=day(13))["version"] == 2


def test_a_version_that_became_current_after_evaluate_is_scored_with_its_own_recipe(project):
    waiting = project.evaluated(ANOTHER, as_of=day(11))
    tiny.write_model_json(project.folder / "model.json", size=24)
    assert project.run("image.size=24", as_of=day(11))["version"] == 2
    result = run_stage(waiting, "promote").summary
    compared = json.loads(beside_report(result, "verdict.json").read_text())["comparisons"]
    assert [each["version"] for each in compared] == [1, 2]
    assert compared[1]["difference"]["version"] == project.registry.verdicts()[1].balanced_accuracy


def test_classes_are_matched_by_name_and_losing_one_needs_an_override(project):
    shutil.rmtree(project.photos / "blue")
    tiny.write_photos(project.photos, ["yellow"])
    result = project.run("promote.min_test_pictures=10")
    assert 'It has lost the class "blue"' in reasons(result)
    [compared] = json.loads(beside_report(result, "verdict.json").read_text())["comparisons"]
    assert (compared["added"], compared["lost"]) == (["yellow"], ["blue"])
    assert min(compared["difference"]["candidate"], compared["difference"]["version"]) > 0.9


def test_pictures_that_either_model_has_seen_are_left_out_even_as_resized_copies(project):
    trained = Dataset.open(project.evaluated().output("preprocess")).split("train", ["key", "label"])
    source = project.folder / "resplit"
    tiny.write_photos(source / "train", numbers=range(100, 130))
    tiny.write_photos(source / "test", numbers=range(200, 212))
    for row in trained.slice(0, 10).to_pylist():
        copy = tiny.picture(row["label"], int(Path(row["key"]).stem)).resize((84, 72))
        copy.save(source / "test" / row["key"], quality=80)

    heir = (f"source.folder={source}", "name=heir")
    warm = project.run(*heir, "model.warm_start={model: tiny}")
    assert "leaves out 10 of the 46 test pictures" in reasons(warm)

    fresh = project.run(*heir, *USELESS)
    [compared] = json.loads(beside_report(fresh, "verdict.json").read_text())["comparisons"]
    assert (fresh["metrics"]["pictures"], compared["pictures"]) == (46, 36)
    uses = project.json("models", "using", project.photos / trained["key"][0].as_py())
    assert {"name": "heir", "split": "warm start"}.items() <= uses[0].items()


def test_what_was_rolled_back_is_not_promoted_again_by_any_run(project):
    project.run(ANOTHER)
    assert project.json("models", "rollback", "tiny", "--reason", "complaints")["version"] == 1
    result = project.run(ANOTHER, "promote.override=left in the job file")
    assert (result["version"], result["current_version"]) == (None, 1)
    assert "version 2, which was rolled back" in reasons(result)
    assert project.json("models", "rollback", "tiny", "--to", 2)["version"] == 2
    assert project.run(ANOTHER)["verdict"]["outcome"] == "unchanged"


@pytest.mark.parametrize(
    "settings", [(), ("train.tensorboard=false",), ("train.fresh_start=true",), ("preprocess.shard_size=50",)]
)
def test_a_rollback_holds_when_only_rejects_names_or_idle_settings_change(project, settings):
    project.run(ANOTHER)
    project.command("models", "rollback", "tiny")
    (project.photos / "red/corrupt.jpg").write_text("<html>")
    if settings:
        for photo in (project.photos / "blue").iterdir():
            photo.rename(photo.with_stem(f"renamed {photo.stem}"))
    result = project.run(ANOTHER, *settings)
    assert (result["version"], result["current_version"]) == (None, 1)
    assert "version 2, which was rolled back" in reasons(result)
    tiny.write_photos(project.photos, numbers=range(80, 84))
    assert project.run(ANOTHER, *settings)["version"] == 3


def test_a_corrupt_file_costs_no_training_and_makes_no_version(project):
    (project.photos / "red/corrupt.jpg").write_text("<html>")
    assert project.run("train.tensorboard=false")["verdict"]["outcome"] == "unchanged"
    assert len((project.store / "trainings").entries()) == 1


def test_a_warm_start_from_an_export_knows_what_that_model_has_seen(project):
    project.command("models", "export", "tiny", project.folder / "out", "--forms", "keras", "--with-records")
    source = project.folder / "resplit"
    tiny.write_photos(source / "train", numbers=range(100, 130))
    tiny.write_photos(source / "test", numbers=range(40))
    warm = project.run(
        f"source.folder={source}", "name=heir", f"model.warm_start={project.folder}/out/model.keras"
    )
    assert "of the 120 test pictures, because the model or one it was started from has seen" in reasons(warm)


def test_an_extra_test_set_gets_its_own_scores_and_floor(project):
    uploads = tiny.write_photos(project.folder / "uploads", ["red", "green", "yellow"], range(300, 310))
    (uploads / "green").rename(uploads / "blue")
    (uploads / "red/broken.jpg").write_text("<html>")
    settings = (ANOTHER, f"test_sets.uploads.folder={uploads}")
    result = project.run(*settings, "promote.test_sets.uploads.min_balanced_accuracy=0.9")
    assert (
        result["metrics"]["test_sets"]["uploads"].items()
        >= {"pictures": 20, "balanced_accuracy": 0.5}.items()
    )
    assert 'the test set "uploads", below the floor of 90.0%' in reasons(result)
    assert "11 left out" in Path(result["report"]).read_text()
    assert project.run(*settings)["version"] == 2


def test_labels_drawn_by_lot_make_no_first_version(project):
    choose = random.Random(0)
    for photo in sorted(project.photos.glob("*/*.jpg")):
        photo.rename(
            project.photos / choose.choice(["red", "green", "blue"]) / f"{photo.parent.name}-{photo.name}"
        )
    result = project.run("name=lottery")
    assert (
        result["verdict"]["reasons"][0]
        == "The model was not promoted: it does no better than guessing might."
    )
    assert result["metrics"]["pictures"] >= 30 and result["current_version"] is None


def test_a_class_that_is_spelt_differently_for_testing_fails_its_floor_and_is_named(project):
    source = project.folder / "split"
    tiny.write_photos(source / "train", numbers=range(40))
    tiny.write_photos(source / "test", numbers=range(40, 60))
    (source / "test/green").rename(source / "test/greens")
    for photo in sorted((source / "test/blue").iterdir())[1:]:
        photo.unlink()
    job = ("name=split", f"source.folder={source}", "promote.min_test_pictures=10")

    held = project.run(*job, "promote.min_recall=0.5")
    assert (
        'cannot be checked, with so few pictures in the test split: "blue" has 1, "green" has none.'
        in reasons(held)
    )
    assert 'but none for training. If it is "green", set source.rename: {"greens": "green"}.' in reasons(held)
    assert not held["verdict"]["promoted"]
    assert Path(held["report"]).read_text().count("too few test pictures</small>") == 2

    promoted = project.run(*job, 'source.rename={"greens": "green"}')
    assert promoted["version"] == 1
    assert 'too few pictures in the test split to be judged: "blue" has 1.' in reasons(promoted)


def test_a_verdict_starts_with_one_sentence_and_an_override_is_not_asked_for_again(project):
    shutil.rmtree(project.photos / "blue")
    project.give_the_model_outputs(2)
    printed = project.command("run", project.job).splitlines()
    summary = 'The model was not promoted: it has lost the class "blue", so version 1 stays current.'
    assert f"Verdict {summary}" in " ".join(" ".join(printed).split())
    assert Path(printed[-1].removeprefix("Report").strip()).is_file()

    forced = project.run("promote.override=a drill", *USELESS)
    assert forced["verdict"]["reasons"][0].startswith("The model was promoted as version 2 by override")
    for text in (reasons(forced), Path(forced["report"]).read_text()):
        assert "set promote." not in text

    better = project.run("promote.min_test_pictures=10")
    assert (
        better["verdict"]["reasons"][0]
        == "The model was promoted as version 3: it is better than version 2 in balanced accuracy."
    )


def test_fine_tuning_that_was_undone_is_said_so(project):
    undone = project.run("train.fine_tune={epochs: 1}", "train.monitor=accuracy")  # Which is 100% already.
    assert "Fine-tuning was undone" in reasons(undone)
    assert "Fine-tuning was undone" in Path(undone["report"]).read_text()
    assert "undone" not in reasons(
        project.run("train.epochs=1", "train.fine_tune={epochs: 2, learning_rate: 0.01}")
    )


def test_a_detectors_threshold_ships_with_a_new_version_of_the_same_weights(project):
    result = project.run("promote.detector={class: red, precision: 0.9, prevalence: 0.01}")
    assert (result["version"], result["work"]["embedded"]) == (2, 0)
    assert "cannot be shown with so few pictures" in reasons(result)
    decision = project.registry.current().decision
    blue, _, red = np.eye(3)
    below, at = decision.threshold.score - 0.01, decision.threshold.score
    said = decision.decide(np.array([red * below, blue * below, red * at]), None)["label"]
    assert [decision.output_labels[each] for each in said] == ["unsure", "blue", "red"]
    assert "The area under the curve" in Path(result["report"]).read_text()
    assert '"label": "red"' in (project.registry.current().folder / "MODEL_CARD.md").read_bytes().decode()


def test_a_misspelt_class_in_a_floor_stops_the_run_before_any_work(project):
    with pytest.raises(UserError, match='Did you mean "green"'):
        project.evaluated("promote.min_class_recall.gren=0.5")
    assert len((project.store / "runs/tiny").entries()) == 1


@pytest.mark.parametrize(
    ("settings", "method"), [((), "a linear model"), (("train.folds=2",), "cross-validation model")]
)
def test_wrong_labels_top_the_suspects(project, settings, method):
    for number in range(400, 410):
        tiny.picture("green", number).save(project.photos / f"red/wrong-{number}.jpg")
    run = project.evaluated("name=noisy", *settings)
    result = run_stage(run, "promote").summary
    manifest = Dataset.open(run.output("preprocess")).manifest(["key", "split"]).to_pylist()
    findable = {row["key"] for row in manifest if "wrong" in row["key"] and row["split"] != "test"}
    suspects = rows_of(beside_report(result, "suspects.csv"))
    assert {row["key"] for row in suspects[: len(findable)]} == findable
    assert 0 < len(findable) < 10
    assert all(row["split"] != "test" for row in suspects)
    page = Path(result["report"]).read_text()
    assert method in page
    assert ("Mean ± standard deviation" in page) == bool(settings)

    sheet = beside_report(result, "suspects.csv")
    with pytest.raises(UserError, match=r"source\.corrections instead"):
        ingest(load_job(str(project.job), [f"source.exclude={sheet}"]), project.store)
    (project.photos / suspects[0]["key"]).rename(project.photos / "blue/moved.jpg")
    assert not ingest(load_job(str(project.job), [f"source.corrections={sheet}"]), project.store)[
        0
    ].corrected()


def test_a_second_list_of_suspects_in_place_of_the_first_brings_no_wrong_label_back(project):
    sheet, settings, fixed = project.folder / "suspects.csv", [], {}
    for numbers in (range(400, 406), range(406, 412)):
        for number in numbers:
            tiny.picture("green", number).save(project.photos / f"red/wrong-{number}.jpg")
        rows = rows_of(
            Path(project.evaluated("name=noisy", *settings).output("evaluate").path, "suspects.csv")
        )
        new = [row["key"] for row in rows if "wrong" in row["key"] and row["key"] not in fixed]
        fixed |= {key: "green" if at else "" for at, key in enumerate(new)}
        edited = [row | {"label": fixed[row["key"]]} if row["key"] in new else row for row in rows]
        write_csv(Location.parse(sheet), pa.Table.from_pylist(edited))
        settings = [f"source.corrections={sheet}"]
        assert len(new) > 1

    for key in fixed:
        (project.photos / key).rename(project.photos / f"{key}.jpg")
    run, _ = ingest(load_job(str(project.job), settings), project.store)
    labels = {
        row["key"].removesuffix(".jpg"): row["label"] for row in run.pictures(["key", "label"]).to_pylist()
    }
    assert {key: labels.get(key, "") for key in fixed} == fixed
