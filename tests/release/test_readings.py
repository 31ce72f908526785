"""A model that a release trained on a doubtful reading keeps it, and is stopped by a doubt that is new."""

import json
import shutil

import pytest

from tests.support import collages, tiny
from tests.support.damage import command
from tests.support.release import SECOND_RELEASE, OldStore
from tests.support.verdicts import reasons

pytestmark = pytest.mark.only_of(SECOND_RELEASE)
CLASSES = {"red": "Daisy", "green": "daisy", "blue": "no_label", "yellow": "batch0"}


@pytest.fixture(scope="module")
def _answer(release):
    with release.one_process() as answer:
        yield answer


@pytest.fixture
def old(commit, release, _answer, tmp_path):
    """An empty store, in which a test has the release train a model."""
    return OldStore(commit, release, _answer, tmp_path)


def stop(old, job, *settings):
    done = command("run", job, "--until", "ingest", "--store", old.store, *settings)
    assert done.code == 2, done
    return done.stderr


def test_a_folder_keeps_its_classes_masks_and_unused_files(old):
    job = tiny.write_job(
        folder := old.folder / "odd", colours=tuple(CLASSES), name="odd", preprocess={"workers": 1}
    )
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

    # Until its next version, only a class that it never had is known to be new.
    tiny.write_photos(folder / "photos/annotations", ["red"], range(100, 103))
    assert '"annotations" does not sound like a class' in (said := stop(old, job)) and "batch0" not in said
    shutil.rmtree(folder / "photos/annotations")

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
    job = collages.write_job(folder, name="sheet", preprocess={"workers": 1})
    lines = (folder / "labels.csv").read_text().splitlines()[1:]
    rows = (f"{line.removesuffix(';')},{1 + at % 3},{at // 2}" for at, line in enumerate(lines))
    (folder / "labels.csv").write_text("\n".join(["path,labels,weight,subject", *rows]))
    assert old.then("run", job)["version"] == 1
    assert old.now("run", job)["verdict"]["outcome"] == "unchanged"
    assert "source.blanks: absent" in stop(old, job, "--set", "name=new")
