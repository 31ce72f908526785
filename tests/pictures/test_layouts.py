"""Folders as other tools lay them out."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imagepipeline_data.errors import UserError
from tests.support.sources import column, contents, listed, photo, write_files


@pytest.fixture
def folder(tmp_path, store):
    """Lists a folder of these pictures, and of `texts` by their names."""

    def read(names=(), texts=None, **settings):
        root = write_files(tmp_path / "data", names)
        for name, text in (texts or {}).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        return listed(store, folder={"path": root, **settings})

    return read


def told(listing):
    """Each picture's label and split."""
    labels, splits = column(listing, "label"), column(listing, "split")
    return {key: (labels[key], splits[key]) for key in contents(listing)}


def in_classes(*folders):
    return [f"{folder}/{label}/{number}.jpg" for folder in folders for label in "ab" for number in (1, 2)]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("Train Images", "Test Images"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("TrainData", "validation-data"),
        ("wrapper/v2/train", "wrapper/v2/val"),
    ],
)
def test_split_folders_under_any_usual_name(folder, train, test):
    listing = folder(in_classes(train, test))
    assert told(listing) == {
        key: (key.split("/")[-2], "train" if key.startswith(train) else "test")
        for key in in_classes(train, test)
    }
    assert "as split folders" in listing.notes[0]


@pytest.mark.parametrize("unlabelled", ["test/1.jpg", "test/unknown/1.jpg"])
def test_stray_folders_and_an_unlabelled_test_folder_are_left_out_by_name(folder, unlabelled):
    listing = folder([*in_classes("train", "valid"), unlabelled, "single_prediction/1.jpg"])
    assert told(listing).keys() == {*in_classes("train", "valid")}
    assert "single_prediction" in (notes := " ".join(listing.notes)) and "data/test" in notes


@pytest.mark.parametrize("classes", [["train", "bus", "tram"], ["train station", "test tube"]])
def test_a_class_may_be_named_like_a_split(folder, classes):
    listing = folder([f"{label}/1.jpg" for label in classes])
    assert told(listing) == {f"{label}/1.jpg": (label, None) for label in classes}


def test_split_names_are_classes_only_on_request(folder):
    names = ["train/1.jpg", "valid/2.jpg", "test/3.jpg"]
    with pytest.raises(UserError, match=r"(?s)no class folders to train on.*source\.folder\.layout: classes"):
        folder(names)
    assert {*column(folder(layout="classes"), "label").values()} == {"train", "valid", "test"}


def test_each_setting_that_a_doubt_offers_settles_it(folder):
    with pytest.raises(UserError, match="named like a split") as doubt:
        folder(["cat/1.jpg", "dog/1.jpg", "test/1.jpg"])
    assert 'source.folder.ignore: ["test"]' in str(doubt.value) and "layout: classes" in str(doubt.value)
    assert {*column(folder(ignore=["test"]), "label").values()} == {"cat", "dog"}
    assert {*column(folder(layout="classes"), "label").values()} == {"cat", "dog", "test"}


def test_pictures_beside_a_folder_of_lists_take_their_splits_from_it(folder):
    lists = {"meta/train.txt": "a/1\nb/1\n", "meta/test.txt": "a/2\nb/2\n", "meta/classes.txt": "a\nb\n"}
    lists |= dict.fromkeys(["all.txt", "copy.txt"], "images/a/1.jpg 0\nimages/b/1.jpg 1\n")
    assert told(folder(in_classes("images"), lists)) == {
        key: (key[7], "train" if "1" in key else "test") for key in in_classes("images")
    }


@pytest.mark.parametrize(
    "texts",
    [
        {"metadata.csv": "file_name,label\nbatch0/1.jpg,cat\nbatch0/2.jpg,dog\nbatch1/3.jpg,cat\n"},
        {
            "metadata.jsonl": '{"file_name": "batch0/1.jpg", "label": "cat"}\n'
            '{"file_name": "batch0/2.jpg", "label": "dog"}\n{"file_name": "batch1/3.jpg", "label": "cat"}\n'
        },
    ],
    ids=["csv", "jsonl"],
)
def test_hugging_faces_metadata_gives_the_labels(folder, texts):
    listing = folder(["batch0/1.jpg", "batch0/2.jpg", "batch1/3.jpg"], texts)
    assert [label for label, _ in told(listing).values()] == ["cat", "dog", "cat"]
    assert "Hugging Face" in listing.notes[0]


def test_metadata_with_two_columns_like_labels_asks_which(folder):
    names = [f"train/{number}.jpg" for number in range(6)]
    rows = "".join(f"{number}.jpg,{'ab'[number % 2]},{'xy'[number // 3]}\n" for number in range(6))
    with pytest.raises(UserError, match=r"(?s)columns\.label: breed.*columns\.label: colour"):
        folder(names, {"train/metadata.csv": "file_name,breed,colour\n" + rows})
    assert "".join(column(folder(columns={"label": "colour"}), "label").values()) == "xxxyyy"


def test_class_folders_keep_their_reading_beside_captions_or_a_list_that_repeats_them(folder):
    names = ["cat/1.jpg", "dog/1.jpg"]
    texts = {
        "metadata.csv": "file_name,text\ncat/1.jpg,A cat asleep\ndog/1.jpg,A dog awake\n",
        "labels.csv": "path,label\ncat/1.jpg,0\ndog/1.jpg,1\n",
    }
    assert told(folder(names, texts)) == {"cat/1.jpg": ("cat", None), "dog/1.jpg": ("dog", None)}


def test_a_list_that_contradicts_the_class_folders_asks_which(folder):
    texts = {"labels.csv": "path,label\nnorth/1.jpg,cat\nnorth/2.jpg,dog\nsouth/1.jpg,cat\n"}
    with pytest.raises(UserError, match=r"(?s)columns\.label: label.*layout: classes.*ignore"):
        folder(["north/1.jpg", "north/2.jpg", "south/1.jpg"], texts)
    assert {*column(folder(layout="label_sheet"), "label").values()} == {"cat", "dog"}
    assert {*column(folder(columns={"label": "label"}), "label").values()} == {"cat", "dog"}
    assert {*column(folder(ignore="labels.csv"), "label").values()} == {"north", "south"}


def test_roboflows_export(folder):
    splits = {"train": "train", "valid": "validation", "test": "test"}
    sheet = (
        "filename, label, weight, Unlabeled\n1.jpg, 1, 0, 0\n2.jpg, 0, 1, 0\n3.jpg, 0, 0, 1\n4.jpg, 1, 1, 0\n"
    )
    listing = folder(
        [f"{name}/{number}.jpg" for name in splits for number in (1, 2, 3, 4)],
        {f"{name}/_classes.csv": sheet for name in splits},
    )
    assert told(listing) == {
        f"{name}/{number}.jpg": (label, split)
        for name, split in splits.items()
        for number, label in ((1, "label"), (2, "weight"))
    }
    assert "Roboflow" in listing.notes[0]
    assert "several labels" in column(listing, "error")["train/4.jpg"]


def test_kaggles_ids_without_extensions(folder):
    texts = {"labels.csv": "id,breed\na1,pug\nb2,husky\n", "sample_submission.csv": "id,breed\nc3,pug\n"}
    listing = folder(["train/a1.jpg", "train/b2.png", "test/c3.jpg"], texts)
    assert column(listing, "label") == {"a1": "pug", "b2": "husky"}
    assert contents(listing) == {"a1": photo(0), "b2": photo(1)}


def task(name, *choices):
    result = [{"type": "choices", "value": {"choices": list(choices)}}] if choices else []
    return {"id": 1, "data": {"image": f"/data/upload/1/{name}"}, "annotations": [{"result": result}]}


@pytest.mark.parametrize(
    "texts",
    [
        {"export.json": json.dumps([task("a%20b.jpg", "cat"), task("c.jpg", "dog"), task("d.jpg")])},
        {
            "export.csv": "annotation_id,annotator,choice,id,image,lead_time\n"
            "1,1,cat,1,/data/upload/1/a%20b.jpg,2\n2,1,dog,2,/data/upload/1/c.jpg,2\n3,1,,3,/data/upload/1/d.jpg,1\n"
        },
    ],
    ids=["json", "csv"],
)
def test_label_studios_exports(folder, texts):
    listing = folder(["media/a b.jpg", "media/c.jpg", "media/d.jpg"], texts)
    assert list(column(listing, "label").values()) == ["cat", "dog"]
    assert list(contents(listing).values()) == [photo(0), photo(1)]


@pytest.mark.parametrize("header", ["", "path label\n", "# made today\n"])
@pytest.mark.parametrize("gap", " \t,")
def test_lists_of_a_path_and_a_label(folder, header, gap):
    texts = {
        "train.txt": f"{header}images/a b.jpg{gap}sea gull\n",
        "val.txt": f"{header}images/c.jpg{gap}tern\n",
    }
    listing = folder(["images/a b.jpg", "images/c.jpg"], texts)
    assert told(listing) == {"images/a b.jpg": ("sea gull", "train"), "images/c.jpg": ("tern", "test")}


def write_repository(root, splits):
    features = {"image": {"_type": "Image"}, "kind": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    (root / "data").mkdir(parents=True)
    for at, (split, labels) in enumerate(splits.items()):
        rows = [
            {"image": {"bytes": photo(10 * at + n), "path": f"{split}{n}.jpg"}, "kind": label}
            for n, label in enumerate(labels)
        ]
        table = pa.Table.from_pylist(
            rows, metadata={"huggingface": json.dumps({"info": {"features": features}})}
        )
        pq.write_table(table, root / f"data/{split}-00000-of-00001.parquet")
    return root


@pytest.mark.parametrize(("kind", "below"), [("folder", ""), ("table", "data")])
def test_a_parquet_repository_from_hugging_face(tmp_path, store, kind, below):
    root = write_repository(tmp_path / "repository", {"train": [0, 1], "validation": [1], "test": [-1, -1]})
    listing = listed(store, **{kind: root / below})
    assert sorted(told(listing).values()) == [("cat", "train"), ("dog", "test"), ("dog", "train")]
    assert len(listing.records) == 3 and any("2 pictures" in note for note in listing.notes)
