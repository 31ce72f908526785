"""Relatives are found from their pixels, names and times, and share a group."""

import hashlib
import io
import itertools
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageFont

from benchmarks.edits import EDITS, cropped, flipped, next_frame
from imagepipeline_data.images.decode import prepare
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.relatives import search
from imagepipeline_data.relatives.neighbours import nearest
from imagepipeline_data.splits.assign import LEAK, REPEAT, assign_splits
from imagepipeline_data.splits.scenes import are_related_to, search_for_relatives
from tests.support.photos import collage

RECIPE = Recipe(size=96)


def row(picture, key, time=None):
    exif = Image.Exif()
    if time:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2026:05:01 {time}"
    picture.save(file := io.BytesIO(), "JPEG", quality=92, exif=exif)
    prepared = prepare(data := file.getvalue(), RECIPE)
    taken = prepared.traits.taken
    facts = {"key": key, "label": key[0], "sha1": hashlib.sha1(data).hexdigest(), "taken": taken}
    return facts | {"jpeg": prepared.jpeg, "fingerprint": prepared.fingerprint, "group": None, "split": None}


@pytest.fixture(scope="module")
def strangers():
    return [row(collage(number), f"{'ab'[number % 2]}/{number}.jpg") for number in range(120)]


def copies(edit, numbers):
    return [
        row(edit(collage(number), random.Random(number)), f"{'ab'[number % 2]}/{number}-{edit.__name__}.jpg")
        for number in numbers
    ]


def assign(store, rows, find_relatives=True):
    pictures, cache = pa.Table.from_pylist(rows), picture_cache(store, RECIPE)
    for name in ("group", "split"):
        pictures = pictures.drop_columns(name).append_column(name, pictures[name].cast(pa.string()))
    with cache.writer() as writer:
        for each in rows:
            writer.add(each["sha1"], each["jpeg"])
    if find_relatives:
        search_for_relatives(cache, "model", pictures["sha1"], threads=1)
    assignment = assign_splits(store, "model", pictures.drop_columns("jpeg"), find_relatives=find_relatives)
    return assignment, {each["key"]: each for each in assignment.pictures.to_pylist()}


def original_of(key):
    return key.partition("-")[0].removesuffix(".jpg") + ".jpg"


def sizes(rows):
    return sorted(Counter(each["duplicate_group"] for each in rows.values()).values(), reverse=True)


def test_edited_copies_share_a_group_and_a_split_and_are_tested_once(store, strangers):
    edited = [each for at, edit in enumerate(EDITS) for each in copies(edit, range(15 * at, 15 * at + 15))]
    assignment, rows = assign(store, strangers + edited)
    found = [
        each["key"]
        for each in edited
        if rows[each["key"]]["duplicate_group"] == rows[original_of(each["key"])]["duplicate_group"]
    ]
    assert len(found) >= 0.9 * len(edited)
    assert all(rows[key]["split"] == rows[original_of(key)]["split"] for key in found)
    assert len({rows[each["key"]]["duplicate_group"] for each in strangers}) == len(strangers)
    tested = [each for each in rows.values() if each["split"] == "test"]
    scored = [each["duplicate_group"] for each in tested if not each["unscored"]]
    assert sorted(scored) == sorted({each["duplicate_group"] for each in tested})
    assert {each["unscored"] for each in tested} == {None, REPEAT}
    assert not len(assignment.conflicts)


def test_a_long_burst_is_one_group(store, strangers):
    burst = [row(next_frame(collage(0), random.Random(frame)), f"a/0-{frame}.jpg") for frame in range(30)]
    assert sizes(assign(store, strangers + burst)[1])[:2] == [31, 1]


def test_all_of_a_burst_is_related_to_a_frame_that_is_held_out(store, strangers):
    burst = [row(next_frame(collage(0), random.Random(frame)), f"a/0-{frame}.jpg") for frame in range(20)]
    assign(store, strangers[:60] + burst)
    own, held_out = pa.Table.from_pylist(strangers[1:60] + burst), pa.array([strangers[0]["sha1"]])
    assert are_related_to(store, "model", own, held_out).tolist() == [False] * 59 + [True] * 20


def test_a_turned_copy_with_another_label_is_no_conflict_and_is_tested_too(store, strangers):
    turned = [row(collage(number).rotate(180), f"c/{number}.jpg") for number in range(0, 120, 2)]
    assignment, rows = assign(store, strangers[::2] + turned)
    assert sizes(rows) == [2] * 60
    assert not len(assignment.conflicts) and not any(each["unscored"] for each in rows.values())


def test_a_retraining_looks_only_at_new_pictures_and_puts_a_late_copy_with_its_original(
    store, strangers, monkeypatch
):
    before, looked_at, signatures_of = assign(store, strangers)[1], [], search.signatures_of
    monkeypatch.setattr(
        search, "signatures_of", lambda jpegs: looked_at.extend(jpegs) or signatures_of(jpegs)
    )
    late = copies(flipped, range(40))
    rows = assign(store, strangers[10:] + late)[1]  # Some originals have left.
    assign(store, strangers + late)
    assert len(looked_at) == len(late)
    assert all(rows[each["key"]]["split"] == before[original_of(each["key"])]["split"] for each in late)


def test_in_an_existing_ledger_nothing_moves_no_class_is_lost_and_twins_go_unscored(store, strangers):
    pictures = strangers[:8] + [
        each for edit in (flipped, cropped, next_frame) for each in copies(edit, range(8))
    ]
    before = assign(store, pictures, find_relatives=False)[1]
    assignment, rows = assign(store, pictures)
    assert {key: each["split"] for key, each in rows.items()} == {
        key: each["split"] for key, each in before.items()
    }
    assert assignment.classes == ("a", "b")
    assert {each["unscored"] for each in rows.values() if each["split"] != "train"} == {LEAK}


def test_roboflows_names_tie_what_pixels_cannot_unless_they_are_too_common(store, strangers):
    def named(number, name):
        return strangers[number] | {"key": f"{'ab'[number % 2]}/{name}_jpg.rf.{number:032x}.jpg"}

    alike = [named(0, "IMG_1"), named(2, "IMG_1"), named(1, "IMG_1")]
    assert sizes(assign(store, [*alike, *(named(number, "image") for number in range(3, 120))])[1])[:2] == [
        2,
        1,
    ]


def test_frames_taken_in_a_row_are_a_burst_unless_the_clock_stood_still(store, strangers):
    times = {0: "09:59:59", 2: "10:00:00", 4: "10:00:02", 6: "10:00:10", 8: "  :  :  "}
    times |= dict.fromkeys(range(10, 20), "00:00:00")
    timed = [row(collage(at), strangers[at]["key"], time) for at, time in times.items()]
    rows = assign(store, timed + strangers[20:40])[1]
    assert sizes(rows)[:2] == [3, 1]
    assert rows["a/0.jpg"]["duplicate_group"] == rows["a/4.jpg"]["duplicate_group"]


def test_a_class_before_one_backdrop_is_still_split(store, strangers):
    def on_the_backdrop(number):
        picture = collage(1000)
        picture.paste(collage(number, (60, 45)), (90, 70))
        return cropped(picture, random.Random(number), 0.85)

    products = [row(on_the_backdrop(number), f"c/{number}.jpg") for number in range(30)]
    assignment, rows = assign(store, strangers[:40] + products)
    assert assignment.crowded == 30
    assert {each["split"] for each in rows.values() if each["label"] == "c"} == {
        "train",
        "validation",
        "test",
    }
    own, held_out = pa.Table.from_pylist(strangers[:40] + products[1:]), pa.array([products[0]["sha1"]])
    assert are_related_to(store, "model", own, held_out).sum() < len(products) / 2


def test_digits_and_logos_do_not_collapse(store):
    from sklearn.datasets import load_digits

    def logo(word):
        picture = Image.new("RGB", (200, 200), "white")
        ImageDraw.Draw(picture).text((100, 100), word, "black", ImageFont.load_default(60), anchor="mm")
        return picture

    digits = [Image.fromarray(255 - (ink * 15).astype("uint8")) for ink in load_digits().images[:300]]
    logos = [
        logo("".join(word)) for word in itertools.product(["Al", "Bo", "Wi"], ["ra", "to", "mi"], "xnsd")
    ]
    pictures = [row(each, f"d/{at}") for at, each in enumerate(digits)]
    found = sizes(assign(store, pictures + [row(each, f"l/{at}") for at, each in enumerate(logos)])[1])
    assert found[0] <= 10 and len(found) > 300


def test_a_large_set_is_searched_in_cells_and_still_gives_the_close_neighbours():
    random = np.random.default_rng(0)
    points = random.normal(0, 20, (10_000, 12)) @ random.normal(0, 0.3, (12, 192))
    points[5000:] = points[:5000] + random.normal(0, 6, (5000, 192))
    rows, distances = nearest(points.round().astype(np.int8), np.arange(5000, 10_000), 4)
    assert np.mean(rows[:, 0] == np.arange(5000)) > 0.98
    assert (np.diff(distances) >= 0).all()
