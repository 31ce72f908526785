import csv
import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest
from PIL import Image

import imagepipeline
from imagepipeline.artifacts.runs import Run
from imagepipeline.picking.choice import (
    SHORTLIST,
    Matches,
    likely_examples,
    most_informative,
    varied_examples,
)
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.errors import UserError
from tests.support import tiny

MIXED = 40


def mixed(number):
    """Between red and blue, where the model is unsure."""
    red, blue = (np.asarray(tiny.picture(colour, number), float) for colour in ("red", "blue"))
    return Image.fromarray(((red + blue) / 2).astype("uint8"))


@pytest.fixture
def pool(uploads):
    """The forty plain pictures and three broken ones, and as many doubtful ones as `MIXED`."""
    for number in range(MIXED):
        mixed(number).save(uploads / f"mixed {number}.png")
    return uploads


def rows_of(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def fill_in(file, label):
    rows = [row | {"label": label} for row in rows_of(file)]
    with file.open("w", newline="", encoding="utf-8-sig") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return {row["key"] for row in rows}


def splits_of(result, keys):
    manifest = Dataset.open(Run.open(result["run"]).output("preprocess")).manifest()
    return manifest.filter(pc.field("key").isin(keys))["split"].to_pylist()


def test_it_picks_doubtful_pictures_and_suggests_what_the_model_says(cli, store, pool, tmp_path):
    result = json.loads(cli("pick", "tiny", pool, "--count", 5, "--out", out := tmp_path / "1.csv", "--json"))

    rows = rows_of(out)
    assert (result["picked"], result["pool"], result["version"]) == (5, 43 + MIXED, 1)
    assert len({row["key"] for row in rows if row["key"].startswith("mixed") and not row["label"]}) == 5
    answers = imagepipeline.load("tiny", store=store.root.uri).predict([row["path"] for row in rows])
    assert [row["suggested"] for row in rows] == [answer["label"] for answer in answers]


def test_it_skips_known_pictures_and_near_copies_and_ignores_the_pools_labels(cli, job, tmp_path):
    pool = shutil.copytree(job.parent / "photos", tmp_path / "pool")
    for number in range(20):
        tiny.picture("red", number).resize((112, 96)).save(pool / f"red/larger {number}.png")
    for quality in (80, 90, 95):
        mixed(0).save(pool / f"green/new at {quality}.jpg", quality=quality)
    mixed(1).save(pool / "loose.png")

    said = cli("pick", "tiny", pool, "--count", 10, "--out", out := tmp_path / "1.csv")

    assert sorted(row["key"][:9] for row in rows_of(out)) == ["green/new", "loose.png"]
    assert "The pool has no more that are new" in said and "240 are known" in said
    with pytest.raises(UserError, match="nothing to pick"):
        cli("pick", "tiny", job.parent / "photos", "--count", 1, "--out", tmp_path / "2.csv")


def test_rounds_add_up_and_picked_pictures_only_train_however_they_come_back(cli, job, store, pool, tmp_path):
    def dataset(*settings):
        return imagepipeline.run(job, settings, store=store.root.uri, until="preprocess")

    (rounds := tmp_path / "rounds").mkdir()
    dataset(corrections := f"source.corrections={rounds}")
    picked = []
    for number in (1, 2):  # With no run between them.
        cli("pick", "tiny", pool, "--count", 15, "--out", rounds / f"{number}.csv")
        picked += fill_in(rounds / f"{number}.csv", "red")
    assert len(set(picked)) == 30 and splits_of(dataset(corrections), picked) == ["train"] * 30

    cli("pick", "tiny", pool, "--count", 8, "--out", out := tmp_path / "3.csv")
    photos = shutil.copytree(job.parent / "photos", tmp_path / "photos")
    for number, row in enumerate(rows_of(out)):
        Image.open(row["path"]).save(photos / f"blue/saved {number}.jpg", quality=95)
    saved = [f"blue/saved {number}.jpg" for number in range(8)]
    assert splits_of(dataset(f"source.folder={photos}"), saved) == ["train"] * 8


def test_a_sample_for_test_goes_to_test_and_is_never_picked_to_train(cli, job, store, pool, tmp_path):
    cli("pick", "tiny", pool, "--count", 20, "--out", sample := tmp_path / "test.csv", "--for-test")
    cli("pick", "tiny", pool, "--count", 100, "--out", rest := tmp_path / "rest.csv")

    assert not any(row["suggested"] for row in rows_of(sample))
    keys = fill_in(sample, "red")
    assert len(rows_of(rest)) == 60 and not keys & {row["key"] for row in rows_of(rest)}
    result = imagepipeline.run(
        job, [f"source.corrections={sample}"], store=store.root.uri, until="preprocess"
    )
    assert splits_of(result, keys) == ["test"] * 20


def test_it_works_from_a_rejected_first_candidate_and_spares_the_groups_outside_train(
    cli, job, store, tmp_path
):
    photos = tiny.write_photos(tmp_path / "photos", numbers=range(20))
    lines = [
        f"{colour}/{number:03d}.jpg,{colour if number < 10 else ''},{colour} {number % 10}"
        for colour in ("red", "green", "blue")
        for number in range(20)
    ]
    (manifest := photos / "all.csv").write_text("\n".join(["path,label,group", *lines]))
    settings = ["name=few", f"source={{manifest: {manifest}, unlabelled: skip}}"]
    first = imagepipeline.run(job, settings, store=store.root.uri)
    assert first["verdict"]["outcome"] == "rejected"

    said = cli("pick", "few", manifest, "--count", 30, "--out", out := tmp_path / "1.csv")

    keys = fill_in(out, "red")
    assert "the newest candidate" in said and len(keys) == splits_of(
        first, [line[: line.index(",")] for line in lines]
    ).count("train")
    second = imagepipeline.run(
        job, [*settings, f"source.corrections={out}"], store=store.root.uri, until="preprocess"
    )
    assert splits_of(second, keys) == ["train"] * len(keys)
    assert Dataset.open(Run.open(second["run"]).output("preprocess")).summary.leaks == 0


def test_a_picture_inside_an_archive_gets_a_file_and_a_formula_stays_text(cli, job, store, tmp_path):
    with zipfile.ZipFile(pool := tmp_path / "pool.zip", "w") as archive:
        for number in range(2):
            mixed(number).save(data := io.BytesIO(), "PNG")
            archive.writestr(f"=SUM({number}).png", data.getvalue())

    cli("pick", "tiny", pool, "--count", 2, "--out", out := tmp_path / "1.csv")

    assert all(row["key"].startswith("'=") and Path(row["path"]).is_file() for row in rows_of(out))
    keys = [key[1:] for key in fill_in(out, "blue")]
    result = imagepipeline.run(job, [f"source.corrections={out}"], store=store.root.uri, until="preprocess")
    assert splits_of(result, keys) == ["train"] * 2


def test_it_replaces_only_a_file_of_its_own_that_has_no_labels(cli, job, pool, tmp_path):
    def pick(out):
        cli("pick", "tiny", pool, "--count", 3, "--out", out)
        return out.read_bytes()

    for name in ("1.json", "1.csv"):
        assert pick(tmp_path / name) == pick(tmp_path / name)
    fill_in(tmp_path / "1.csv", "red")
    (tmp_path / "other.json").write_text("[]")
    for out, problem in {
        tmp_path / "1.csv": "may hold labels",
        tmp_path / "other.json": "may hold labels",
        tmp_path / "1.xlsx": r"must end in \.csv or \.json",
        job.parent / "photos/1.csv": "lies in the source",
    }.items():
        with pytest.raises(UserError, match=problem):
            pick(out)
    assert [row["label"] for row in rows_of(tmp_path / "1.csv")] == ["red"] * 3


def test_candidate_asks_the_newest_model_even_one_without_cached_features(cli, job, store, pool, tmp_path):
    trainable = tiny.write_model_json(tmp_path / "model.json", frozen=False)
    imagepipeline.run(job, [f"model.json={trainable}"], store=store.root.uri, until="train")
    said = cli("pick", "tiny", pool, "--count=3", "--out", tmp_path / "1.csv", "--candidate", "--json")
    assert (result := json.loads(said))["version"] is None and result["picked"] == 3
    assert result["work"]["embedded"] == 40 + MIXED + 3 * SHORTLIST  # The pool, and then the shortlist.


def test_a_model_that_was_never_trained_is_refused(cli, job, store, pool, tmp_path):
    imagepipeline.run(job, ["name=new"], store=store.root.uri, until="preprocess")
    for name, problem in {"new": "--until train", "tinny": '"tiny"'}.items():
        with pytest.raises(UserError, match=problem):
            cli("pick", name, pool, "--count", 1, "--out", tmp_path / "1.csv")


def test_the_choice_from_a_shortlist_has_every_kind_however_many_are_alike():
    kinds = np.repeat(np.arange(4), [90, 4, 3, 3])
    features = np.eye(4)[kinds] + np.random.default_rng(0).normal(0, 0.01, (100, 4))
    assert set(kinds[most_informative(features, np.ones(100), 100 // SHORTLIST)]) == {0, 1, 2, 3}
    assert len(set(most_informative(np.ones((10, 4)), np.zeros(10), 5))) == 5


def test_the_choice_passes_over_a_lone_oddity_and_a_kind_that_the_model_is_sure_of():
    kinds = np.repeat(np.arange(4), [1, 30, 30, 30])
    features = np.eye(4)[kinds] + np.random.default_rng(0).normal(0, 0.01, (91, 4))
    doubts = np.array([1, 0.5, 0.5, 0.0001])[kinds]
    assert kinds[most_informative(features, doubts, 2)].tolist() == [1, 2]


def test_a_large_choice_has_as_many_distinct_pictures_as_were_asked_for():
    random = np.random.default_rng(0)
    assert len(set(most_informative(random.normal(size=(500, 8)), random.random(500), 401))) == 401


def test_examples_of_a_name_are_likely_and_varied_and_weak_matches_are_none():
    """The first name has 80 clear pictures and 20 doubtful ones, the second 2, the third 1 weak."""
    logits = np.full((103, 3), -12.0)
    logits[:80, 0], logits[80:100, :2], logits[100:102, 1], logits[102, 2] = 1, (0, -1), -2, -7
    kinds = np.arange(103) // 15  # So the likeliest are all of one kind.
    features = np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.01, (103, 8))

    matches = Matches.of(np.split(logits, [50]))
    likely = likely_examples(matches, 4)
    first, second, *rest = likely[varied_examples(features[likely], matches.classes[likely], 4)]
    assert kinds[first] < kinds[second] and second < 80 and rest == [100, 101]
