"""New pictures are held against the current version, and taking recent ones out again is a repair."""

import shutil
from pathlib import Path

import pytest

from imagepipeline_data.dataset import Dataset
from tests.support import tiny
from tests.support.verdicts import beside_report, details, reasons, rows_of


def dump(project, colours=("yellow", "green"), count=20):
    """Yellow is foreign to the model, and green is another of its classes."""
    for colour in colours:
        for number in range(500, 500 + count):
            tiny.picture(colour, number).save(project.photos / f"red/junk-{colour}-{number}.jpg")
    return count * len(colours)


def junk_in(project, *settings):
    keys = Dataset.open(project.evaluated(*settings).output("preprocess")).manifest()["key"].to_pylist()
    return sum("junk" in key for key in keys)


@pytest.mark.parametrize("kind", ["solved", "project"])
def test_junk_is_held_back_shown_and_counted_while_the_rest_trains(request, kind):
    project = request.getfixturevalue(kind)
    junk = dump(project)
    tiny.write_photos(project.photos, numbers=range(80, 88))
    result = project.run()
    held = rows_of(beside_report(result, "held_back.csv"))
    assert result["version"] == 2 and result["held_back"] == len(held)
    assert sum("junk" in row["key"] for row in held) == junk > len(held) - 4 and not junk_in(project)
    assert {row["predicted"] for row in held if "green" in row["key"]} == {"green"}
    assert f"without {len(held)} new pictures" in reasons(result) and "is better" not in reasons(result)
    page = Path(result["report"]).read_text()
    assert f"{len(held)} new pictures held back" in page and 'alt="red/junk-yellow-500.jpg"' in page

    again = project.run()
    assert (again["verdict"]["outcome"], again["held_back"]) == ("unchanged", len(held))


def test_what_was_held_back_stays_so_among_many_good_arrivals(solved):
    dump(solved, count=4)
    first = solved.run()
    assert first["verdict"]["outcome"] == "unchanged"
    tiny.write_photos(solved.photos, ["red"], range(100, 200))
    assert first["held_back"] >= 8 and solved.run()["held_back"] == first["held_back"]


def test_the_sheet_accepts_pictures_and_taking_them_out_again_is_a_repair(solved):
    junk = dump(solved, ["yellow"], 50)
    held = solved.run()
    assert held["verdict"]["reasons"][0].startswith("Nothing is new but what was held back")
    sheet = shutil.copy(beside_report(held, "held_back.csv"), solved.folder)
    accepted = solved.run(f"source.corrections={sheet}")
    assert (accepted["version"], accepted["held_back"], junk_in(solved)) == (2, 0, junk)
    assert details(accepted)["comparisons"][0]["pictures"] == 240  # The junk does not test itself.

    for file in solved.photos.glob("red/junk*"):
        file.unlink()
    old = sorted((solved.photos / "red").iterdir())[:40]
    for file in old:
        file.rename(solved.folder / file.name)
    assert 'of the 130 pictures of "red", 90 vanished' in reasons(solved.run())
    for file in old:
        (solved.folder / file.name).rename(file)
    repaired = solved.run()
    assert repaired["version"] == 3 and "counts as a repair" in reasons(repaired)


def test_a_new_class_and_pictures_moved_to_their_own_are_not_held_back(solved):
    dump(solved)
    tiny.write_photos(solved.photos, numbers=[80])
    assert solved.run()["held_back"] >= 40
    (solved.photos / "yellow").mkdir()
    for file in solved.photos.glob("red/junk*"):
        file.rename(solved.photos / file.name.split("-")[1] / file.name)
    result = solved.run()
    assert result["version"] == 3 and result["held_back"] <= 1
    assert solved.registry.history().baseline == 3


def test_turnover_is_no_repair_and_nor_is_losing_what_a_class_began_with(solved):
    tiny.write_photos(solved.photos, ["yellow"])
    tiny.write_photos(solved.photos, ["red"], range(80, 86))
    assert solved.run()["version"] == 2
    for number in range(80, 86):
        (solved.photos / f"red/{number:03d}.jpg").unlink()
    assert "repair" not in reasons(solved.run()) and solved.registry.history().references == [2, 3]
    for file in sorted((solved.photos / "yellow").iterdir())[:60]:
        file.unlink()
    assert 'of the 80 pictures of "yellow", 60 vanished' in reasons(solved.run())


def test_copies_of_one_file_count_once(solved):
    for number in range(8):
        tiny.picture("green", 500).save(solved.photos / f"red/copy-{number}.jpg")
    assert solved.run()["held_back"] == 0
