"""A model that a release trained on a doubtful reading keeps it, and is stopped by a doubt that is new."""

import json

import pytest
from PIL import Image

from tests.support import collages, tiny
from tests.support.damage import command
from tests.support.release import SECOND_RELEASE
from tests.support.verdicts import reasons

pytestmark = pytest.mark.only_of(SECOND_RELEASE)
CLASSES = {"red": "Daisy", "green": "daisy", "blue": "no_label", "yellow": "batch0"}


def stop(old, job, *settings):
    done = command("run", job, "--until", "ingest", "--store", old.store, *settings)
    assert done.code == 2, done
    return done.stderr


def test_a_folder_keeps_its_classes_masks_and_unused_files(old):
    job = tiny.write_job(folder := old.folder / "odd", colours=tuple(CLASSES), name="odd")
    for colour, name in CLASSES.items():
        (folder / "photos" / colour).rename(folder / "photos" / name)
    for number in range(20):
        mask = tiny.picture("red", 1000 + number).point(lambda value: 255 * (value > 200))
        mask.save(folder / f"photos/Daisy/{number:03}_mask.png")
    paths = sorted(str(file.relative_to(folder / "photos")) for file in folder.glob("photos/*/*.jpg"))
    rows = "".join(f"{path},{at // 4}\n" for at, path in enumerate(paths))
    (folder / "photos/people.csv").write_text("path,patient_id\n" + rows)
    (folder / "photos/folds.json").write_text(json.dumps({"first": paths[::2]}))
    (folder / "photos/test.txt").write_text("\n".join(paths[::5]))
    assert old.then("run", job)["version"] == 1

    result = old.now("run", job)
    assert (result["verdict"]["outcome"], result["work"]["decoded"]) == ("unchanged", 0)
    assert "does not sound like a class" in stop(
        old, job, "--set", "name=new", "--set", "source.folder.ignore=*.json"
    )

    # What it keeps passes to its next version.
    tiny.picture("red", 2000).save(folder / "photos/Daisy/new.jpg")
    result = old.now("run", job, "--set", "promote.override=It is only a test.")
    assert (result["version"], result["dataset"]["classes"]) == (2, sorted(CLASSES.values()))
    for sign in ('"Daisy"', '"no_label"', '"batch0"', "masks", "patient_id", "folds.json", "test.txt"):
        assert sign in reasons(result)
    assert old.now("run", job)["verdict"]["outcome"] == "unchanged"
    (folder / "photos/more.json").write_text(json.dumps({"second": paths[1::2]}))
    assert "more.json" in (said := stop(old, job)) and "folds.json" not in said


def test_a_sheet_keeps_its_blanks_and_weights(old):
    (folder := old.folder / "sheet").mkdir()
    job = collages.write_job(folder, name="sheet")
    lines = (folder / "labels.csv").read_text().splitlines()[1:]
    rows = (f"{line.removesuffix(';')},{1 + at % 3},{at // 2}" for at, line in enumerate(lines))
    (folder / "labels.csv").write_text("\n".join(["path,labels,weight,subject", *rows]))
    assert old.then("run", job)["version"] == 1
    assert old.now("run", job)["verdict"]["outcome"] == "unchanged"
    assert "source.blanks: absent" in stop(old, job, "--set", "name=new")


def test_an_older_model_is_stopped_by_a_class_that_it_never_had(old):
    (old.photos / "annotations").mkdir()
    for number in range(3):
        Image.new("L", (8, 8), number).save(old.photos / f"annotations/{number}.png")
    assert '"annotations" does not sound like a class' in stop(old, old.job)
