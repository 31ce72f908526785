"""`models diff`, and what the report says of mistakes and of the step from the current version."""

import re
import shutil
from pathlib import Path

import pytest

import imagepipeline
from imagepipeline.artifacts.runs import Run
from imagepipeline.report.explanations import explained_mistakes
from imagepipeline_data.errors import UserError
from tests.promotion.conftest import Project
from tests.support import tiny

ANYWAY = "promote.override=for the diff"


@pytest.fixture(scope="module")
def _stricter(_first_solved_version, tmp_path_factory):
    """Version 2 calls half of all pictures unknown. It has 45 new ones, lacks two, and relabels one."""
    project = Project(shutil.copytree(_first_solved_version, tmp_path_factory.mktemp("diff") / "project"))
    tiny.write_photos(project.photos, numbers=range(80, 95))
    for name in ("000", "001"):
        (project.photos / f"red/{name}.jpg").unlink()
    (project.photos / "green/002.jpg").rename(project.photos / "blue/was green.jpg")
    assert project.run("promote.unknown=0.5", "cluster.env={TOKEN: hunter2}", ANYWAY)["version"] == 2
    return project


@pytest.fixture
def stricter(_stricter, tmp_path):
    return Project(shutil.copytree(_stricter.folder, tmp_path / "project"))


def section(report, name):
    return re.search(f'id="{name}".*?</section>', Path(report).read_text(), re.DOTALL)[0]


def test_broken_are_the_pictures_that_went_wrong_by_answers_that_were_held_out(_stricter):
    found, version = _stricter.json("models", "diff", "tiny", 1, 2), _stricter.registry.version(2)
    rows = [row for row in version.manifest().to_pylist() if row["key"] != "blue/was green.jpg"]
    shipped = imagepipeline.load("tiny", store=_stricter.store.root.uri).predict(
        _stricter.photos / row["key"] for row in rows
    )
    held_out = {
        row["sha1"]: "unknown" if row["novelty"] > 0.5005 else version.classifier.classes[row["classes"][0]]
        for row in version.classifier.out_of_fold().to_pylist()
    }
    answers = [held_out.get(row["sha1"], each["label"]) for row, each in zip(rows, shipped, strict=True)]
    assert answers != [each["label"] for each in shipped]
    wrong = {
        row["key"]: {
            "label": row["label"],
            "before": row["label"],
            "after": answer,
            "out_of_fold": row["split"] != "test",
        }
        for row, answer in zip(rows, answers, strict=True)
        if answer != row["label"]
    }
    assert (found["answers"], found["fixed"], sorted(found["broken"])) == (wrong, [], sorted(wrong))
    assert found["compared"] == len(rows)


def test_it_names_the_settings_and_the_data_that_changed_and_no_secret(_stricter):
    found = _stricter.json("models", "diff", "tiny", 1, 2)
    assert found["settings"]["promote.unknown"] == {"before": None, "after": 0.5}
    assert {name.partition(".")[0] for name in found["settings"]} == {"cluster", "promote", "source"}
    assert found["data"].items() >= {"added": 45, "removed": 2, "relabelled": 1}.items()
    text = _stricter.command("models", "diff", "tiny", 1, 2)
    assert "promote.unknown: null -> 0.5" in text and found["broken"][0] in text
    assert "cluster.env.TOKEN" in text and "hunter2" not in text + str(found)


def test_the_way_back_fixes_what_the_step_broke(_stricter):
    there, back, same = (_stricter.json("models", "diff", "tiny", *pair) for pair in ((1, 2), (2, 1), (2, 2)))
    assert (back["fixed"], back["broken"], back["data"]["removed"]) == (there["broken"], [], 45)
    assert back["settings"]["promote.unknown"] == {"before": 0.5, "after": None}
    assert (same["fixed"], same["broken"], same["settings"]) == ([], [], {})
    with pytest.raises(UserError, match="has no version 3"):
        _stricter.command("models", "diff", "tiny", 1, 3)


def test_lost_predictions_are_made_again_and_a_pruned_version_keeps_its_test_split(stricter):
    before = stricter.json("models", "diff", "tiny", 1, 2)
    for cache in ("predictions", "cache/features"):
        shutil.rmtree(stricter.folder / "store" / cache)
    assert stricter.json("models", "diff", "tiny", 1, 2) == before

    assert stricter.json("models", "prune", "tiny", "--keep", 0)["pruned"] == [1]
    tested = [
        row["key"] for row in stricter.registry.versions()[0].manifest().to_pylist() if row["split"] == "test"
    ]
    broken = stricter.json("models", "diff", "tiny", 1, 2)["broken"]
    assert broken and broken == [key for key in before["broken"] if key in tested]


def test_a_model_trained_in_steps_is_compared_only_on_what_it_never_saw(project):
    tiny.write_photos(project.photos, numbers=range(80, 95))
    project.run("train.epochs=7", "source.rename={red: rot}", ANYWAY)
    found, splits = (
        project.json("models", "diff", "tiny", 1, 2),
        project.registry.version(2).manifest()["split"],
    )
    assert found["compared"] == splits.to_pylist().count("test")
    assert (found["fixed"], found["broken"], found["data"]["relabelled"]) == ([], [], 0)
    assert found["data"]["classes_renamed"] == {"red": "rot"}


def test_the_report_and_the_page_show_the_same_step_without_the_sites_paths(_stricter, tmp_path):
    found = _stricter.json("models", "diff", "tiny", 1, 2, "--out", tmp_path / "diff.html")
    in_report = section(_stricter.registry.version(2).report.path, "fixed")
    for text in (in_report, (tmp_path / "diff.html").read_text()):
        assert f"0 went from wrong to right, and {len(found['broken'])} from right to wrong" in text
        assert f'alt="{found["broken"][0]}"' in text and "promote.unknown" in text
        assert "source.folder" in text and str(_stricter.folder) not in text
    assert 'id="fixed"' not in Path(_stricter.registry.version(1).report.path).read_text()


def test_the_reports_mistakes_have_maps_and_neighbours(_stricter):
    why = section(_stricter.registry.version(2).report.path, "why")
    rows = why.split('class="why"')[1:]
    assert len(rows) == 12
    for row in rows:
        label, predicted, mapped, *_ = re.findall(r"<bdi>(\w+)", row)
        assert mapped == predicted or (mapped, predicted) == (label, "unknown")
        assert (row.count("image/png"), row.count("image/jpeg")) == (1, 2 + 5)


def test_a_host_that_cannot_run_the_model_leaves_the_maps_out(stricter, monkeypatch, caplog):
    def lacking(_):
        raise ModuleNotFoundError("No module named 'keras'", name="keras")

    monkeypatch.setattr("imagepipeline.report.explanations.HeatMapper", lacking)
    run = Run.open((stricter.store / stricter.registry.version().facts.run).uri)
    assert explained_mistakes(run, [{"sha1": "0"}]) == [] and "no heat maps" in caplog.text
