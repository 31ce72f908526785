import hashlib
import json

import pytest

import imagepipeline
from imagepipeline.artifacts.history import Verdict
from imagepipeline.artifacts.registry import Registry
from imagepipeline_data.errors import UserError
from tests.support import tiny
from tests.support.promoters import day


def test_list_and_show_describe_the_versions(project):
    [model] = project.json("models", "list")
    assert model.items() >= {"name": "tiny", "version": 1, "versions": 1}.items()
    [version] = project.json("models", "list", "tiny")
    assert version.items() >= {"version": 1, "status": "current", "baseline": True}.items()
    shown = project.json("models", "show", "tiny")
    assert (shown["classes"], shown["dataset"]["images"]) == (["blue", "green", "red"], 240)
    assert (shown["job"]["train"]["epochs"], shown["as_of"]) == (6, day(10).isoformat())
    assert {"imagepipeline", "tensorflow", "keras"} <= set(shown["code"])
    assert "2026-03-10" in project.command("models", "list").splitlines()[1]
    assert "it is the first" in " ".join(project.command("models", "show", "tiny").split())


def test_the_lists_agree_on_the_dates_after_an_unchanged_run(project):
    assert "unchanged" not in project.command("models", "list")
    project.run(as_of=day(12))
    dates = {"as_of": day(10).isoformat(), "unchanged_as_of": day(12).isoformat()}
    for name in ([], ["tiny"]):
        assert project.json("models", "list", *name)[0].items() >= dates.items()
        assert "2026-03-12 00:00" in project.command("models", "list", *name)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("show", "tinny"), 'Did you mean "tiny"'),
        (("show", "../tiny"), "cannot be a name"),
        (("list", "tinny"), "There is no model"),
        (("show", "tiny", "--version", 2), "has no version 2"),
        (("rollback", "tiny"), "no earlier one"),
        (("rollback", "tiny", "--to", 0), "has no version 0"),
    ],
)
def test_a_mistake_is_named(project, arguments, words):
    with pytest.raises(UserError, match=words):
        project.command("models", *arguments)


@pytest.mark.parametrize("exists", [False, True])
def test_export_gives_all_that_a_deployment_needs_and_overwrites_nothing(project, tmp_path, exists):
    target = tmp_path / "out/deployed"
    if exists:
        target.mkdir(parents=True)
    project.command("models", "export", "tiny", target, "--with-records")
    assert [path.name for path in target.parent.iterdir()] == ["deployed"]
    assert {path.name for path in target.iterdir()} == {
        *("model.keras", "saved_model", "MODEL_CARD.md", "attribution.csv", "report.html", "version.json"),
        *(
            "model.onnx",
            "novelty.npz",
            "classifier.json",
            "trained_on.parquet",
            "suspects.csv",
            "predictions.csv",
        ),
    }
    card = (target / "MODEL_CARD.md").read_text()
    classes = json.loads(card.split("```json")[1].split("```")[0])
    assert classes == json.loads((target / "version.json").read_text())["classes"] == ["blue", "green", "red"]
    assert "[pictures, 32, 32, 3]" in card
    assert len((target / "attribution.csv").read_text().splitlines()) == 241
    with pytest.raises(UserError, match="is in the way"):
        project.command("models", "export", "tiny", target)


def test_the_model_alone_answers_and_has_no_trace_of_a_picture_however_many_there_are(project, tmp_path):
    tiny.write_photos(project.photos, ["blue", "green", "red"], range(100, 340))
    project.run("promote.override=Grown fourfold", as_of=day(12))
    sizes = []
    for number in (1, 2):
        project.command("models", "export", "tiny", out := tmp_path / str(number), "--version", number)
        held = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
        sizes.append(len(held))
        pictures = Registry(project.store, "tiny").version(number).manifest(["key", "sha1"]).to_pydict()
        traces = [*pictures["key"], *pictures["sha1"], "data:image", "PAR1"]
        assert not [trace for trace in traces if trace.encode() in held]
        assert imagepipeline.load(out).predict([project.photos / "green/000.jpg"])[0]["label"] == "green"
    assert len(pictures["key"]) == 960 and sizes[1] == pytest.approx(sizes[0], abs=1000)


def test_a_warm_start_from_the_model_alone_is_refused_with_the_remedy(project, tmp_path):
    project.command("models", "export", "tiny", tmp_path / "out", "--forms", "keras")
    with pytest.raises(UserError, match="with --with-records"):
        project.run(f"model.warm_start={tmp_path / 'out'}")


def test_an_export_after_a_repair_has_the_files_that_were_not_damaged(project, tmp_path):
    project.file("verdicts/*/predictions.csv").write_bytes(b"key")
    project.command("verify", "--repair")
    project.command("models", "export", "tiny", tmp_path / "out", "--forms", "onnx", "--with-records")
    assert {file.name for file in (tmp_path / "out").glob("*.csv")} == {"attribution.csv", "suspects.csv"}


def test_the_code_in_the_model_card_runs(project, tmp_path, monkeypatch):
    project.command("models", "export", "tiny", tmp_path / "out", "--forms", "saved_model")
    monkeypatch.chdir(tmp_path / "out")
    (project.photos / "green/000.jpg").rename("photo.jpg")
    names = {}
    exec((tmp_path / "out/MODEL_CARD.md").read_text().split("```python")[1].split("```")[0], names)
    assert names["answer"]["label"].numpy().tolist() == [b"green"]


def test_which_models_used_a_file_is_answered_by_content_key_or_hash(project, tmp_path):
    renamed = (project.photos / "red/007.jpg").rename(tmp_path / "renamed.jpg")
    for picture in (renamed, "red/007.jpg", hashlib.sha1(renamed.read_bytes()).hexdigest()):
        [use] = project.json("models", "using", picture)
        assert use.items() >= {"name": "tiny", "version": 1, "key": "red/007.jpg", "label": "red"}.items()
    assert project.json("models", "using", project.job) == []


def test_rollbacks_walk_back_through_what_was_current_and_skip_what_was_rolled_back(project):
    registry = Registry(project.store, "walk")

    def promote():
        history = registry.history()
        fields = dict.fromkeys(("run", "model_key", "basis", "report"), "x")
        fields["folder"] = project.registry.verdicts()[0].folder
        number, scores = len(history.promotions) + 1, {"accuracy": 1, "balanced_accuracy": 1}
        verdict = Verdict(outcome="promoted", reasons=(), as_of=day(1), version=number, **fields, **scores)
        assert registry.append(verdict, after=history)
        assert not registry.append(verdict, after=history)

    for _ in range(4):
        promote()
    assert registry.roll_back(to=2).number == 2
    assert registry.history().rolled_back == {3, 4}
    assert project.json("models", "list")[1]["rolled_back_from"] == 4
    promote()
    assert registry.history().rolled_back_from is None
    assert [registry.roll_back().number for _ in range(2)] == [2, 1]
    assert registry.roll_back(to=4).number == 4
    assert registry.history().rolled_back == {2, 3, 5}
    assert registry.roll_back().number == 1
