"""The candidate's dataset is held against the current version's."""

import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from imagepipeline_data.errors import UserError
from tests.support import tiny
from tests.support.release import splits_of
from tests.support.verdicts import details, reasons

USELESS = ("train.learning_rate=1e-9", "train.epochs=1")


def move(project, label, to, count):
    for photo in sorted((project.photos / label).glob("0*.jpg"))[:count]:
        photo.rename(project.photos / to / f"was {label} {photo.name}")


def counts(result):
    fields = ("known", "added", "removed", "relabelled")
    return {each["label"]: tuple(each[name] for name in fields) for each in details(result)["changes"]}


def test_swapped_folders_are_held_although_the_candidate_wins_on_their_labels(project):
    for old, new in (("red", "spare"), ("blue", "red"), ("spare", "blue")):
        (project.photos / old).rename(project.photos / new)
    result = project.run()
    assert details(result)["comparisons"][0]["difference"]["low"] > 0.3
    assert result["verdict"]["reasons"][0] == (
        'The model was not promoted: many pictures of the classes "blue", "red" have changed label or '
        "vanished, so version 1 stays current."
    )
    assert 'of the 80 pictures of "blue", 80 became "red"' in reasons(result)
    assert Path(result["report"]).read_text().count('<tr class="upset">') == 2
    assert not project.run("promote.max_changed=1", "promote.min_test_pictures=500")["verdict"]["promoted"]
    assert project.run("promote.max_changed=1")["version"] == 2

    for photo in sorted((project.photos / "green").iterdir())[::2]:
        photo.unlink()
    left_on = project.run("promote.max_changed=1")
    assert left_on["version"] is None and "max_changed=1 has let version 2 through" in reasons(left_on)
    assert Path(left_on["report"]).read_text().count('<tr class="upset">') == 1


def test_a_half_mounted_disk_is_held(project):
    for photo in sorted((project.photos / "green").iterdir())[::2]:
        photo.unlink()
    assert 'of the 80 pictures of "green", 40 vanished' in reasons(project.run())
    assert project.registry.history().current == 1


def test_a_class_that_was_copied_into_another_is_held(project):
    for photo in (project.photos / "green").iterdir():
        shutil.copy(photo, project.photos / "red" / f"copy {photo.name}")
    tiny.write_photos(project.photos, ["green"], range(100, 140))
    assert 'of the 80 pictures of "green", 80 became "red"' in reasons(project.run())


def test_correcting_a_tenth_of_the_labels_passes_and_is_summed_up(project):
    for label, to in (("red", "green"), ("green", "blue"), ("blue", "red")):
        move(project, label, to, 8)
    assert project.run("name=noisy")["version"] == 1
    shutil.rmtree(project.photos)
    tiny.write_photos(project.photos, numbers=range(85))
    (project.photos / "red/050.jpg").unlink()
    result = project.run("name=noisy")
    assert result["version"] == 2
    assert "Since version 1: 15 pictures added, 1 removed and 24 relabelled." in reasons(result)
    assert counts(result) == {"blue": (80, 5, 0, 8), "green": (80, 5, 0, 8), "red": (80, 5, 1, 8)}


def test_pictures_that_were_resized_and_renamed_are_no_change(project):
    for photo in sorted(project.photos.glob("*/*.jpg")):
        Image.open(photo).resize((84, 72)).save(photo.with_suffix(".png"))
        photo.unlink()
    result = project.run()
    assert result["version"] == 2
    assert sum(removed for _, _, removed, _ in counts(result).values()) <= 5


def test_a_renamed_folder_is_recognised_and_the_suggested_setting_keeps_every_floor(project):
    before = project.json("run", project.job)
    (project.photos / "blue").rename(project.photos / "sky")
    setting = re.search(r"set (source.rename): (\{.*?\})\.", reasons(project.run())).expand(r"\1=\2")
    assert setting == 'source.rename={"blue": "sky"}'

    poor = project.run(setting, "promote.min_balanced_accuracy=0.95", *USELESS)
    assert "below the floor of 95.0%" in reasons(poor) and "It is worse than version 1" in reasons(poor)
    good = project.json("run", project.job, "--set", setting, "--set", "promote.min_balanced_accuracy=0.95")
    assert (good["version"], sum(good["work"].values())) == (2, 0)
    assert (good["dataset"]["classes"], splits_of(good)) == (["sky", "green", "red"], splits_of(before))
    assert counts(good)["sky"] == (80, 0, 0, 0)

    for settings in ([setting, "train.epochs=7"], ["train.epochs=8"]):  # The setting may stay or go.
        later = project.run(*settings)
        assert later["verdict"]["promoted"]
        against_the_first = details(later)["comparisons"][0]
        assert (against_the_first["version"], against_the_first["renamed"]) == (1, {"blue": "sky"})
        assert against_the_first["pictures"] == later["metrics"]["pictures"]


def test_merged_classes_count_as_one_for_the_version_and_for_a_test_set(project):
    uploads = tiny.write_photos(project.folder / "uploads", numbers=range(300, 306))
    project.give_the_model_outputs(2)
    merge = ("source.rename={blue: cool, green: cool}", f"test_sets.uploads={uploads}")
    result = project.run(*merge, "promote.min_class_recall.cool=0.9")
    [compared] = details(result)["comparisons"]
    assert (result["version"], compared["added"], compared["lost"]) == (2, [], [])
    assert compared["difference"]["version"] == 1
    assert result["metrics"]["test_sets"]["uploads"]["pictures"] == 18
    assert project.json("predict", "tiny", uploads / "green/300.jpg")[0]["label"] == "cool"


def test_a_swap_that_stays_in_the_job_is_applied_once(project):
    swap = "source.rename={red: blue, blue: red}"
    assert [project.run(swap)["version"], project.run(swap, "train.epochs=7")["version"]] == [2, 3]
    assert project.json("predict", "tiny", project.photos / "red/000.jpg")[0]["label"] == "blue"


def test_a_retired_class_may_go_and_the_floors_stay(project):
    shutil.rmtree(project.photos / "blue")
    project.give_the_model_outputs(2)
    few = "promote.min_test_pictures=10"
    assert 'set promote.retired: ["blue"]' in reasons(project.run(few))
    retired = (few, "promote.retired=[blue]", "promote.min_balanced_accuracy=0.95")
    assert "below the floor of 95.0%" in reasons(project.run(*retired, *USELESS))
    assert [project.run(*retired)["version"], project.run(*retired, "train.epochs=7")["version"]] == [2, 3]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("source.rename={gren: red}", 'source.rename: there is no class "gren". Did you mean "green"'),
        ("source.rename={purple: violet}", 'source.rename: there is no class "purple"'),
        ("source.rename={red: ' '}", "source.rename"),
        ("source.rename={red: blue, green: blue}", "only one class"),
        ("promote.retired=[bleu]", 'promote.retired: there is no class "bleu". Did you mean "blue"'),
    ],
)
def test_a_change_of_classes_that_cannot_be_meant_stops_the_run_before_any_work(project, setting, words):
    with pytest.raises(UserError, match=words):
        project.evaluated(setting)
    assert len((project.store / "runs/tiny").entries()) == 1
