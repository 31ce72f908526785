"""What a user reads when their pictures have relatives."""

import random
import re

import pytest
from PIL import Image, ImageOps

from benchmarks.edits import cropped
from tests.promotion.conftest import Project
from tests.support import tiny
from tests.support.photos import collage
from tests.support.training import SOLVED
from tests.support.verdicts import details, reasons

NO_SEARCH = "preprocess.find_relatives=false"


def photo(colour, number):
    """Its tint tells its class, but so weakly that a twin in train is a great help."""
    seed = number + 1000 * list(tiny.COLOURS).index(colour)
    return Image.blend(collage(seed, (96, 96)), Image.new("RGB", (96, 96), tiny.COLOURS[colour]), 0.12)


def write(folder, numbers, twins):
    for colour in ("red", "green", "blue"):
        (folder / colour).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            original = photo(colour, number)
            for name, edit in twins.items():
                edit(original).save(folder / colour / f"{number}{name}.jpg", quality=92)
    return folder


def project_with(folder, count, twins):
    tiny.write_job(folder, colours=(), image={"size": 64}, preprocess={"workers": 1}, **SOLVED)
    write(folder / "photos", range(count), twins)
    return Project(folder)


ORIGINAL, MIRRORED = {"": lambda picture: picture}, {"-mirrored": ImageOps.mirror}
OTHERS = {"-flipped": ImageOps.flip, "-cropped": lambda picture: cropped(picture, random.Random(0), 0.85)}


def test_a_few_photos_saved_many_times_are_too_few_to_judge(tmp_path):
    result = project_with(tmp_path, 20, ORIGINAL | MIRRORED | OTHERS).run()
    assert result["verdict"]["outcome"] == "rejected"
    assert "the test split has 9 that count" in reasons(result)
    assert "Related pictures count once, so 9 of the 36 test pictures are scored" in reasons(result)


def test_a_model_whose_twins_were_not_known_keeps_its_splits_and_is_compared_fairly(tmp_path):
    project = project_with(tmp_path, 80, ORIGINAL | MIRRORED)
    assert project.run(NO_SEARCH)["version"] == 1
    before = project.registry.current().manifest(["key", "split"]).sort_by("key")

    result = project.run("promote.min_test_pictures=5")
    assert re.search(r"6\d of the 7\d test pictures and 6\d in validation are not scored", reasons(result))
    assert "To split afresh, run the job under a new name." in reasons(result)
    [compared] = details(result)["comparisons"]
    assert compared["out_of_fold"] > 200  # One of each pair, though its old folds parted most.
    assert compared["gain"]["low"] < 0 < compared["gain"]["high"]
    assert project.registry.current().manifest(["key", "split"]).sort_by("key") == before

    # Version 1 answered most pictures with the help of a twin, and those answers are no part of a diff.
    assert project.run("promote.min_test_pictures=5", "promote.override=for the diff")["version"] > 1
    assert project.json("models", "diff", "tiny", 1, 2)["compared"] < 150


@pytest.mark.parametrize("head", [(), ("train.epochs=2",)], ids=["solved", "in steps"])
def test_a_schedule_whose_every_held_out_picture_has_a_twin_gets_a_verdict_and_no_error(tmp_path, head):
    project = project_with(tmp_path, 3, ORIGINAL | MIRRORED | OTHERS)
    assert project.run(NO_SEARCH, "promote.min_test_pictures=1", *head)["version"] == 1
    result = project.run(*head)
    assert "the test split has 0 that count" in reasons(result) and "To split afresh" in reasons(result)
    assert "0 in validation" not in reasons(result)


def test_finding_twins_does_not_lift_a_rollback(tmp_path):
    project = project_with(tmp_path, 80, ORIGINAL)
    project.run(NO_SEARCH)
    write(project.photos, range(20), MIRRORED)
    assert project.run(NO_SEARCH, "promote.override=twins")["version"] == 2
    project.command("models", "rollback", "tiny")
    assert "same pictures and settings as version 2, which was rolled back" in reasons(project.run())


def test_relatives_of_an_extra_test_set_do_not_train(tmp_path):
    project = project_with(tmp_path, 10, ORIGINAL)
    uploads = write(tmp_path / "uploads", range(2), MIRRORED)
    result = project.json("run", project.job, "--until=preprocess", f"--set=test_sets.uploads={uploads}")
    assert (result["dataset"]["images"], result["dataset"]["rejected"]) == (24, 6)
