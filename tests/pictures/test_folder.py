import hashlib
import os
import unicodedata

import pytest

from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import ChangedPicture
from imagepipeline_data.storage import Store
from tests.support.sources import column, contents, listed, photo, write_files


@pytest.fixture
def photos(tmp_path):
    return write_files(tmp_path / "photos", ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg"])


def test_keys_are_paths_and_labels_the_top_folder(tmp_path, store):
    names = ["a [1]/deep/er/x *?.JPG", "a [1]/no suffix", "b%20#/c.dat", "train/steam.png"]
    listing = listed(store, folder=write_files(tmp_path / "my [photos]", names))
    assert column(listing, "label") == {name: name.split("/")[0] for name in names}
    assert contents(listing) == {name: photo(number) for number, name in enumerate(names)}
    assert column(listing, "sha1")[names[0]] == hashlib.sha1(photo(0)).hexdigest()


def test_clutter_is_neither_picture_nor_class(photos, store):
    clutter = [".DS_Store", "LICENSE.txt", "cat/._1.jpg", "cat/Thumbs.db", "cat/LICENSE", "cat/1.xmp"]
    write_files(photos, [*clutter, "__MACOSX/cat/1.jpg", ".git/x.jpg", "dog/@eaDir/1.jpg", "dog/license.jpg"])
    assert set(contents(listed(store, folder=photos))) == {
        "cat/1.jpg",
        "cat/2.jpg",
        "dog/1.jpg",
        "dog/license.jpg",
    }


def test_a_store_among_the_photos_is_no_class(photos):
    listings = [listed(Store.at(photos / "store"), folder=photos).records for _ in range(2)]
    assert listings[0] == listings[1]


def test_both_unicode_forms_are_one_class(tmp_path, store):
    names = [f"{unicodedata.normalize(form, 'été')}/{form}.jpg" for form in ("NFC", "NFD")]
    listing = listed(store, folder=write_files(tmp_path / "photos", names))
    assert list(column(listing, "label").values()) == ["été", "été"]


@pytest.mark.parametrize("kind", ["folder", "table"])
def test_folders_that_never_end_are_refused_with_their_limit(tmp_path, store, kind):
    write_files(tmp_path / "deep", ["a/" * 200 + "1.jpg"])
    with pytest.raises(UserError, match=f"source.{kind}: .* limit of 128 levels"):
        listed(store, **{kind: tmp_path / "deep"})

    write_files(tmp_path / "25", ["1.jpg"])
    for level in range(25):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / f"{level}/{name}").symlink_to(tmp_path / str(level + 1))
    with pytest.raises(UserError, match=f"source.{kind}: links give more paths .* limit of 100"):
        listed(store, **{kind: tmp_path / "0"})


def test_the_deepest_folder_and_many_links_to_one_are_read(photos, tmp_path, store):
    write_files(photos, [deep := "cat/" * 128 + "1.jpg"])
    shared = write_files(tmp_path / "shared", ["1.jpg"])
    for number in range(101):
        (photos / f"dog/link{number}").symlink_to(shared)
    assert {deep, "dog/link100/1.jpg"} < column(listed(store, folder=photos), "label").keys()


def test_links_are_followed_but_not_in_circles(photos, tmp_path, store):
    (photos / "bird").symlink_to(write_files(tmp_path / "elsewhere", ["1.jpg"]))
    (photos / "dog/linked.jpg").symlink_to(photos / "cat/2.jpg")
    (photos / "dog/broken.jpg").symlink_to("nowhere")
    (photos / "dog/up").symlink_to(photos)
    listing = listed(store, folder=photos)
    assert set(contents(listing)) == {"bird/1.jpg", "cat/1.jpg", "cat/2.jpg", "dog/1.jpg", "dog/linked.jpg"}
    assert column(listing, "error")["dog/broken.jpg"] == "the link is broken"


@pytest.mark.parametrize(
    "splits",
    [
        {"train": "train", "val": "validation", "Test": "test"},
        {"training": "train", "valid": "test"},
        {"train": None},
    ],
)
def test_ready_made_splits(tmp_path, store, splits):
    names = {f"{folder}/{label}/1.jpg": split for folder, split in splits.items() for label in "ab"}
    listing = listed(store, folder=write_files(tmp_path / "photos", names))
    assert column(listing, "split") == names
    assert set(column(listing, "label").values()) == {"a", "b"}


def test_an_unlabelled_test_folder_is_left_out_with_a_note(tmp_path, store):
    listing = listed(
        store, folder=write_files(tmp_path / "p", ["train/a/1.jpg", "train/b/1.jpg", "test/1.jpg"])
    )
    assert column(listing, "split") == {"train/a/1.jpg": None, "train/b/1.jpg": None}
    assert "no class folder" in listing.notes[1]


def test_scoring_takes_loose_files_and_empty_folders(photos, store):
    write_files(photos, ["loose.jpg"])
    (photos / "empty").mkdir()
    assert len(contents(listed(store, folder=photos, labelled=False))) == 4


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent", "does not exist"),
        ("cat", "no class folders"),
        ("cat/1.jpg", "is a file"),
        ("", '"bird" is empty'),
    ],
)
def test_mistakes_are_named(photos, store, path, message):
    (photos / "bird").mkdir()
    with pytest.raises(UserError, match=message):
        listed(store, folder=photos / path)


def test_only_a_new_size_or_time_has_a_file_hashed_again(photos, store):
    file = photos / "cat/1.jpg"
    before, status = column(listed(store, folder=photos), "sha1"), file.stat()
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert column(listed(store, folder=photos), "sha1") == before
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns + 10**9))
    assert (
        column(listed(store, folder=photos), "sha1")["cat/1.jpg"]
        == hashlib.sha1(file.read_bytes()).hexdigest()
    )


def test_the_hash_cache_stays_a_few_files(photos, store):
    for number in range(25):
        (photos / f"dog/new-{number}.jpg").write_bytes(photo(100 + number))
        listing = listed(store, folder=photos)
    assert len(list((store / "cache/hashes").walk())) < 18
    assert column(listing, "sha1") == {
        key: hashlib.sha1(data).hexdigest() for key, data in contents(listing).items()
    }


def test_a_file_that_changes_after_listing_never_passes_for_the_old_one(photos, store):
    listing = listed(store, folder=photos)
    (photos / "cat/1.jpg").write_bytes(photo(50))
    (photos / "cat/2.jpg").unlink()
    os.utime(photos / "dog/1.jpg", (1, 1))
    assert [type(data) for data in contents(listing).values()] == [ChangedPicture, ChangedPicture, bytes]


def test_a_percentage_takes_that_share_of_each_class_and_nests(tmp_path, store):
    folder = write_files(
        tmp_path / "p", [f"a/{n}.jpg" for n in range(30)] + [f"b/{n}.jpg" for n in range(10)]
    )
    tenth, half = (column(listed(store, folder=folder, percent=percent), "label") for percent in (10, 50))
    assert sorted(tenth.values()) == ["a", "a", "a", "b"]
    assert len(half) == 20
    assert tenth.keys() < half.keys()


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("cat/1.jpg\r\n\r\n=x\\a, é.jpg\r\n", 2),
        ('\ufeffkey,label\ncat/1.jpg,cat\n"\'=x/a, é.jpg",x\nunknown.jpg,cat\n', 2),
        ("label;Key\ncat;cat/1.jpg\n", 3),
        ("\ufeffkey,label\n", 4),
        ("", 4),
    ],
)
def test_an_exclusion_list_leaves_its_keys_out(photos, tmp_path, store, text, left):
    write_files(photos, [unicodedata.normalize("NFD", "=x/a, é.jpg")])
    (tmp_path / "out.csv").write_bytes(text.encode())
    kept = column(listed(store, folder=photos, exclude=tmp_path / "out.csv"), "label")
    assert len(kept) == left
    assert ("cat/1.jpg" in kept) == (left == 4)
