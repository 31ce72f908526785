"""Which bytes are fetched, and what becomes of a file that cannot be."""

import hashlib
import io

import pyarrow as pa
import pytest
from PIL import Image

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.sources.readers import read_pictures
from tests.support import tiny
from tests.support.wiki import by_class, errors, jpeg, pictures, sizes
from tests.support.wiki_proxy import cut_short, drip, hang, reply, unrenderable

TWO = ["Reds", "Blues"]


def contents(listing):
    return dict(zip(listing.records["key"].to_pylist(), read_pictures(listing.records), strict=True))


def test_a_picture_is_downloaded_once_whichever_job_asks(listing, proxy):
    first = listing(classes=TWO)
    assert first.downloaded == len(proxy.downloads()) == 24
    assert contents(first)["File:Red 003.jpg"] == pictures("red", [3])["Red 003.jpg"]

    again = listing(classes=TWO)
    assert (again.downloaded, again.records) == (0, first.records)
    assert listing(name="another", classes=["Blues", "Purples"]).downloaded == 4
    assert len(proxy.downloads()) == 28


def test_each_shape_gets_the_smallest_step_that_fills_the_shorter_side(listing):
    def shapes(side):
        found = listing(classes=["Shapes"], labelled=False, side=side)
        return found, {key[5:-4]: Image.open(io.BytesIO(data)).size for key, data in contents(found).items()}

    found, small = shapes(100)
    assert small == {"Wide": (500, 125), "Tall": (120, 240), "Small": (56, 48)}
    original = jpeg(tiny.picture("red", 500, (1200, 300)))
    assert hashlib.sha1(original).hexdigest() in found.records["sha1"].to_pylist()

    found, large = shapes(200)
    assert (found.downloaded, large) == (2, {"Wide": (960, 240), "Tall": (250, 500), "Small": (56, 48)})
    assert shapes(32)[0].downloaded == 0


def test_a_reupload_is_fetched_again_and_a_removed_file_leaves(listing, wiki, proxy):
    files, newer = pictures("green", range(200, 204), "Changing"), jpeg(tiny.picture("green", 299))
    with wiki.changes() as change:
        for name, data in files.items():
            change.upload(name, data, "Changing")
    listing(classes=["Changing", "Reds"])
    with wiki.changes() as change:
        change.upload("Changing 200.jpg", newer)
        change.delete("File:Changing 201.jpg")
        change.edit("File:Changing 202.jpg", "In no category.")
        change.move("File:Changing 203.jpg", "File:Renamed.jpg")
    proxy.seen.clear()

    found = listing(classes=["Changing", "Reds"])

    assert by_class(found)["Changing"] == {"Changing 200.jpg", "Renamed.jpg"}
    assert (found.downloaded, contents(found)["File:Changing 200.jpg"]) == (1, newer)
    assert not proxy.requests("api", "iistart"), "a batch of one file went on into its old versions"


def test_a_file_that_changes_after_the_listing_is_not_cached_as_its_old_self(listing, wiki):
    def replace_one(records):
        wiki.execute("UPDATE image SET img_sha1 = 'abc' WHERE img_name = 'Racing_600.jpg'")
        return records

    wiki.add_pictures("Racing", pictures("red", [600, 601], "Racing"))
    found = listing(classes=["Racing"], labelled=False, select=replace_one)
    assert errors(found) == {"File:Racing 600.jpg": "replaced or removed since it was listed"}


def test_an_impossible_size_costs_only_its_own_file(listing, wiki):
    wiki.add_pictures("Odd", pictures("red", range(700, 707), "Odd"))
    wiki.execute("UPDATE image SET img_height = 0 WHERE img_name = 'Odd_703.jpg'")
    wiki.execute("UPDATE image SET img_width = 0, img_height = 0 WHERE img_name = 'Odd_704.jpg'")

    found = listing(classes=["Odd"], labelled=False, side=10)

    assert errors(found)["File:Odd 704.jpg"] == "no thumbnail: the file has an impossible size"
    assert sizes(found) == {"Odd": 5}


def test_a_thumbnail_that_never_comes_is_rejected_with_its_reason_and_tried_in_the_next_run(listing, proxy):
    faults = {
        "HTTP 404": reply(404),
        "HTTP 500": reply(500),
        "no whole reply in 3 s": drip,
        "no whole reply": hang,
        "a broken reply": cut_short,
        "the reply is not a picture": reply(200, b"<html>Our servers are busy", "image/jpeg"),
        "more than 1 MB": reply(200, b"\xff\xd8\xff" + bytes(2_000_000), "image/jpeg"),
    }
    for number, fault in enumerate(faults.values()):
        proxy.on("media", f"Red_00{number}", fault)
    proxy.thumb_errors.add("File:Blue 000.jpg")

    found = errors(listing(classes=TWO, limits={"attempts": 2, "reply_seconds": 3, "reply_megabytes": 1}))

    assert found.pop("File:Blue 000.jpg") == "no thumbnail: Error creating thumbnail"
    for error, reason in zip(found.values(), faults, strict=True):
        assert error.startswith(f"download failed: {reason}")
    assert [len(proxy.requests("media", f"Red_00{number}")) for number in range(7)] == [1, 2, 2, 2, 2, 2, 1]

    proxy.rules.clear()
    proxy.thumb_errors.clear()
    mended = listing(classes=TWO)
    assert (mended.downloaded, errors(mended)) == (8, {})


def test_when_every_thumbnail_fails_the_fault_is_not_the_pictures(listing, proxy):
    proxy.on("media", "GET", reply(500))
    with pytest.raises(RetriableError, match="downloads from Commons have failed, the last with: HTTP 500"):
        listing(classes=["Crowd", "Reds"], cap=40, limits={"attempts": 1})
    assert len(proxy.downloads()) < 52


def test_only_what_the_users_table_lacks_is_downloaded(listing, proxy):
    def reds_from_a_table(records):
        rows = records.to_pylist()
        for row in rows:
            if row["label"] == "Reds":
                row.update(reader="parquet", uri="/table.parquet", sha1=row["key"])
        return pa.Table.from_pylist(rows, records.schema)

    found = listing(classes=TWO, select=reds_from_a_table)

    assert found.records["reader"].to_pylist() == ["parquet"] * 12 + ["span"] * 12
    assert found.downloaded == len(proxy.requests("media", "Blue")) == len(proxy.downloads()) == 12


def test_rationed_originals_cost_only_themselves_and_pause_nobody(listing, wiki, proxy):
    wiki.add_pictures("Middling", {"Middling.jpg": jpeg(tiny.picture("red", 800, (280, 280)))})
    proxy.rations_originals = True

    in_order = {"connections": 1}
    found = listing(classes=["Shapes", "Middling", "Reds"], labelled=False, side=270, limits=in_order)

    assert {*contents(found).keys() - errors(found).keys()} == {
        "File:Middling.jpg",
        "File:Wide.jpg",
        "File:Tall.jpg",
    }
    assert all("429" in error for error in errors(found).values())
    asked = ["/thumb/" in seen.text for seen in proxy.downloads()]
    assert asked == sorted(asked, reverse=True) and asked.count(False) <= 4
    assert errors(listing(name="another", classes=["Blues"], labelled=False, side=32)) == {}


def test_a_thumbnail_that_never_renders_costs_only_itself_run_after_run(listing, proxy):
    proxy.on("media", "Red_003", unrenderable())
    for _ in range(4):
        assert list(errors(listing(classes=TWO, side=32))) == ["File:Red 003.jpg"]
    assert errors(listing(name="another", classes=["Gulls"], labelled=False, side=32)) == {}
