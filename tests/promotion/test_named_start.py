"""A model that starts from names, on a tiny SigLIP that knows colours. `make test-names` has the real one."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from imagepipeline.artifacts.runs import Run
from imagepipeline.cli import app
from imagepipeline.review.desk import Desk
from imagepipeline.spec import parse_job
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location, Store
from tests.support import siglip, tiny
from tests.support.reviewing import decide, shown

COLOURS = ("red", "green", "blue")
QUICK = ("--set", "preprocess.workers=1", "--set", "preprocess.find_relatives=false")


def cli(*arguments):
    arguments = [*map(str, arguments), "--store", "store"]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def result(*arguments):
    return json.loads(cli(*arguments, "--json"))


def rows_of(file):
    with Path(file).open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def desk_of(file, name="colours"):
    return Desk(Store.at("store"), name, Location.parse(file))


def confirm(file, but=(), name="colours"):
    labels = {row["key"]: row["key"].split()[0] for row in rows_of(file) if row["key"] not in but}
    decide(desk_of(file, name), labels)
    return labels


def splits_of(run):
    manifest = Dataset.open(Run.open(run["run"]).output("preprocess")).manifest()
    return dict(zip(manifest["key"].to_pylist(), manifest["split"].to_pylist(), strict=True))


@pytest.fixture(scope="module")
def _picked(tmp_path_factory):
    """Returns a folder with a pool and its first round, what `pick` printed, and its model's settings."""
    folder = tmp_path_factory.mktemp("named")
    (pool := folder / "colours").mkdir()
    for colour in COLOURS:
        for number in range(30):
            tiny.picture(colour, number).save(pool / f"{colour} {number}.jpg")
    model = siglip.write_tiny(folder / "siglip")
    settings = ["--set", f"model={json.dumps(model)}", "--set", f"image.size={tiny.SIZE}", *QUICK]
    (folder / "work").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder / "work")
        names = ["--classes", "red, green,sky,giraffe", "--set", "descriptions.sky=something blue"]
        said = cli("pick", "colours", pool, *names, "--count", 15, "--out", "1.csv", *settings)
    return folder, said, settings


@pytest.fixture
def said(_picked, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_picked[0] / "work", tmp_path / "work"))
    return _picked[1]


@pytest.fixture
def pool(_picked, said):
    return _picked[0] / "colours"


def test_a_round_has_examples_by_name_or_description_and_reports_what_matches_nothing(said):
    rows = rows_of("1.csv")
    pairs = [(row["key"].split()[0], row["suggested"]) for row in rows]
    assert pairs == [("red", "red")] * 5 + [("green", "green")] * 5 + [("blue", "sky")] * 5
    assert not any(row["label"] for row in rows)
    assert "No picture fits giraffe well" in said and "The gate needs 30 more labels" in said
    assert [name for name, _ in desk_of("1.csv").overview()["classes"]] == ["giraffe", "green", "red", "sky"]
    with pytest.raises(UserError, match="has no labelled pictures yet"):
        cli("run", "colours")


def test_names_become_a_promoted_model_that_has_only_confirmed_labels(pool):
    cli("pick", "colours", pool, "--classes", "red,green,blue", "--count", 15, "--out", "2.csv", *QUICK)
    trained = confirm("2.csv", but=[rows_of("2.csv")[0]["key"]])

    first = result("run", "colours", *QUICK)
    assert splits_of(first).keys() == trained.keys() and {*splits_of(first).values()} == {
        "train",
        "validation",
    }
    assert (first["verdict"]["outcome"], first["labels_needed"], first["work"]["embedded"]) == (
        "rejected",
        30,
        0,
    )
    assert first["training"]["phases"][0]["weight_of_names"] > 0

    offered = shlex.split(first["next_round"])
    cli(*offered[1:], *QUICK)
    sample = offered[offered.index("--out") + 1]
    assert not any(item["suggested"] for item in shown(desk_of(sample), "round").values())
    tested = confirm(sample, but=[row["key"] for row in rows_of(sample)[30:]])
    second = result("run", "colours", *QUICK)
    assert (second["version"], second["labels_needed"], second["metrics"]["accuracy"]) == (1, 0, 1)
    assert {key for key, split in splits_of(second).items() if split == "test"} == tested.keys()

    described = result("run", "colours", "--until", "train", "--set", "descriptions.red=blue", *QUICK)
    assert described["training"]["folder"] != second["training"]["folder"] == first["training"]["folder"]
    assert result("pick", "colours", pool, "--count", 3, "--out", "3.csv", *QUICK)["version"] == 1


def test_a_model_may_have_the_name_of_its_pool_and_labels_from_a_spreadsheet(pool, monkeypatch, tmp_path):
    rows = [row | {"label": row["suggested"].upper()} for row in rows_of("1.csv")[:10]]
    with (filled := tmp_path / "filled.csv").open("w") as stream:
        (writer := csv.DictWriter(stream, rows[0])).writeheader()
        writer.writerows(rows)
    monkeypatch.chdir(pool.parent)
    arguments = ["run", "colours", "--until", "preprocess", "--set", f"source.corrections={filled}", *QUICK]
    printed = CliRunner().invoke(app, [*arguments, "--json", "--store", str(tmp_path / "work/store")]).stdout
    assert json.loads(printed)["dataset"]["classes"] == ["red", "green"]


def test_a_class_with_only_test_labels_stops_the_run(pool):
    names = ["--classes", "red,green,blue", "--set", "model.precision=float32"]  # The weights are remembered.
    cli("pick", "colours", pool, *names, "--count", 6, "--out", "2.csv", *QUICK)
    confirm("2.csv", but=[row["key"] for row in rows_of("2.csv") if row["suggested"] == "blue"])
    cli("pick", "colours", pool, "--for-test", "--count", 12, "--out", "3.csv", *QUICK)
    confirm("3.csv")
    with pytest.raises(UserError, match="blue: there are labels to test on, but none to train on"):
        cli("run", "colours", *QUICK)


def test_one_label_a_class_trains_a_candidate(said):
    decide(desk_of("1.csv"), {row["key"]: row["suggested"] for row in rows_of("1.csv")[::5]})
    ran = result("run", "colours", *QUICK)
    assert (ran["dataset"]["images"], ran["verdict"]["outcome"], ran["labels_needed"]) == (3, "rejected", 30)


def test_a_description_follows_a_renamed_class():
    source = {"folder": ".", "rename": {"c1": "heron"}}
    job = parse_job({"name": "a", "source": source, "descriptions": {"c1": "a grey heron"}})
    assert job.captions(["heron", "black_stork"]) == ["a photo of a grey heron.", "a photo of black stork."]


def test_names_that_all_match_nothing_give_a_round_without_suggestions(pool, _picked):
    picked = result("pick", "other", pool, "--classes", "c1,c2", "--count", 6, "--out", "2.csv", *_picked[2])
    assert picked["unmatched"] == ["c1", "c2"] and [row["suggested"] for row in rows_of("2.csv")] == [""] * 6


def test_a_group_of_the_pool_is_never_both_trained_and_tested_on(pool, _picked, tmp_path):
    lines = [f"{file},{file.stem.split()[1]}\n" for file in sorted(pool.iterdir())]
    (manifest := tmp_path / "pool.csv").write_text("path,group\n" + "".join(lines))
    cli("pick", "other", manifest, "--classes", "red,blue", "--count", 10, "--out", "2.csv", *_picked[2])
    cli("pick", "other", manifest, "--for-test", "--count", 90, "--out", "3.csv", *QUICK)
    trained, tested = ({row["key"].split()[-1] for row in rows_of(file)} for file in ("2.csv", "3.csv"))
    assert trained and tested and not trained & tested


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "To start one from names, add --classes"),
        (["--set", "descriptions.red=warm"], "Give --classes too"),
        (["--classes", "red"], "two or more names"),
        (["--classes", "red,Red"], "each once"),
        (["--classes", "a,b,c,d"], "too few to show 4 classes"),
        (["--classes", "red,blue", "--candidate"], "asks no model"),
        (["--classes", "red,blue", "--set", "descriptions.bleu=sky"], 'Did you mean "blue"'),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        cli("pick", "new", tmp_path, "--count", 3, "--out", "1.csv", *arguments)
