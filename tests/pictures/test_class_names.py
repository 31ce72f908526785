"""Classes that are not what the source's maker meant never reach a model unasked."""

import pytest
from PIL import Image

from imagepipeline_data.errors import UserError
from tests.support.sources import column, listed, write_files


def classes(listing):
    return sorted({*column(listing, "label").values()})


@pytest.fixture
def folders(tmp_path):
    return lambda *names: write_files(tmp_path / "p", [f"{name}/{at}.jpg" for at, name in enumerate(names)])


def test_spellings_of_one_class_take_the_commonest(folders, store):
    folder = folders("Daisy", "daisy", "daisy", "DAISY", "sea gull", "Sea_Gull", "1-2", "12", "B-", "B")
    assert classes(listed(store, folder=folder)) == ["1-2", "12", "B", "B-", "daisy", "sea gull"]
    assert {"Daisy", "daisy"} < {*classes(listed(store, folder=folder, keep="Daisy"))}
    assert "Daisy" in classes(listed(store, folder=folder, rename={"Daisy": "aster"}))


def test_letters_may_differ_only_in_case(folders, store):
    with pytest.raises(UserError, match=r'(?s)rename: \{"A": "a"\}.*keep: \["a", "A"\]'):
        listed(store, folder=(folder := folders("a", "A", "b")))
    assert classes(listed(store, folder=folder, keep=["a", "A"])) == ["A", "a", "b"]


@pytest.mark.parametrize("name", ["no_label", "Unlabeled", "not labelled", "_to_label"])
def test_unlabelled_pictures_are_no_class(folders, store, name):
    listing = listed(store, folder=(folder := folders("cat", "dog", name)))
    assert classes(listing) == ["cat", "dog"] and name in listing.notes[-1]
    assert name in classes(listed(store, folder=folder, keep=name))


@pytest.mark.parametrize(
    "name", ["annotations", "batch0", "New folder (2)", "masks", "unsorted", "missing_label", "no tag"]
)
def test_a_folder_that_does_not_sound_like_a_class_is_asked_about(folders, store, name):
    with pytest.raises(UserError, match=r"(?s)source\.folder\.ignore.*source\.keep"):
        listed(store, folder=(folder := folders("cat", "dog", name)))
    assert classes(listed(store, folder={"path": folder, "ignore": name})) == ["cat", "dog"]
    assert name in classes(listed(store, folder=folder, keep=name))


@pytest.mark.parametrize("names", [["a/abbey", "a/alley", "b/bar"], ["batch0", "batch1"]])
def test_folders_that_only_hold_the_files_are_asked_about(folders, store, names):
    with pytest.raises(UserError, match=r"source\.folder\.layout: classes"):
        listed(store, folder=(folder := folders(*names)))
    assert len(classes(listed(store, folder={"path": folder, "layout": "classes"}))) == 2


def test_ordinary_names_stop_nothing(folders, store):
    names = ["golden retriever", "retriever", "tench, Tinca tinca", "masks", "no masks", "photos", "unknown"]
    assert classes(listed(store, folder=folders(*names))) == sorted(names)


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("{}/1.jpg", "{}/1_mask.png"),
        ("{}/images/1.png", "{}/masks/1.png"),
        ("{}/1.jpg", "{}/1.png"),
        ("{}/1.jpg", "{}/outline_1.png"),
    ],
)
def test_masks_are_left_out(tmp_path, store, picture, mask):
    pictures, masks = ([each.format(label) for label in "ab"] for each in (picture, mask))
    folder = write_files(tmp_path / "p", [*pictures, *masks])
    for name in masks:
        Image.new("L", (8, 8)).save(folder / name)
    assert list(column(listed(store, folder=folder), "label")) == pictures
    assert len(listed(store, folder=folder, keep="*").records) == 4


def test_other_views_and_masked_faces_are_no_masks(tmp_path, store):
    names = ["a/1.jpg", "a/1_side.png", "a/2.jpg", "a/2.png", "b/2_mask.jpg", "b/gas_mask.jpg"]
    assert list(column(listed(store, folder=write_files(tmp_path / "p", names)), "label")) == names


def test_a_flat_picture_is_no_mask_of_its_namesake_in_another_split(tmp_path, store):
    names = [f"{split}/{label}/1.png" for split in ("test", "train") for label in "ab"]
    folder = write_files(tmp_path / "p", names)
    for name in names[:2]:
        Image.new("L", (8, 8)).save(folder / name)
    assert len(listed(store, folder=folder).records) == 4


def test_a_folder_whose_pictures_the_job_leaves_out_is_not_asked_about(tmp_path, store):
    spares = [f"backup/{number}.jpg" for number in range(3)]
    folder, excluded = write_files(tmp_path / "p", ["cat/1.jpg", "dog/1.jpg", *spares]), tmp_path / "out.txt"
    excluded.write_text("\n".join(spares))
    listing = listed(store, folder=folder, exclude=excluded)
    assert classes(listing) == ["cat", "dog"] and not listing.doubts
    excluded.write_text(spares[0])
    with pytest.raises(UserError, match='"backup" does not sound like a class'):
        listed(store, folder=folder, exclude=excluded)
