"""Every way to give a picture several labels leads to the same text."""

import json
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imagepipeline.spec import parse_job
from imagepipeline_data.errors import UserError
from imagepipeline_data.records import encode_example, frame
from imagepipeline_data.sources.labelling import SEVERAL_LABELS
from imagepipeline_data.splits.assign import assign_splits
from tests.support import tiny
from tests.support.sources import contents, listed, photo, write_files

EXPECTED = ["glass;metal", "glass", ";"]
LISTS = [["metal", "glass"], ["glass"], []]


def labels(store, **source):
    return listed(store, labelling=SEVERAL_LABELS, **source).records.sort_by("key")["label"].to_pylist()


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "photos", ["0.jpg", "1.jpg", "2.jpg"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "path,labels\n0.jpg, metal ; glass\n1.jpg,glass;\n2.jpg,;\n"),
        ("a.csv", "path,label\n0.jpg,metal\n1.jpg,glass\n0.jpg,glass\n2.jpg,;\n"),
        ("a.csv", "path,glass,metal\n0.jpg,1,1\n1.jpg,1,0\n2.jpg,0,0\n"),
        ("a.csv", "path,labels\n0.jpg,\"['metal', 'glass']\"\n1.jpg,['glass']\n2.jpg,[]\n"),
        (
            "a.jsonl",
            "\n".join(json.dumps({"path": f"{at}.jpg", "labels": each}) for at, each in enumerate(LISTS)),
        ),
    ],
    ids=["separated", "repeated rows", "one-hot", "from pandas", "lists"],
)
def test_manifests(store, folder, name, text):
    (folder / name).write_text(text)
    assert labels(store, manifest=folder / name) == EXPECTED


def test_a_separator_of_the_users(store, folder):
    (folder / "a.csv").write_text("path,labels\n0.jpg,metal glass\n1.jpg,glass\n2.jpg,\n")
    assert labels(store, manifest=folder / "a.csv", separator=" ", blanks="absent") == EXPECTED


def test_a_blank_one_hot_cell_is_unknown(store, folder):
    (folder / "a.csv").write_text("path,glass,metal\n0.jpg,1,\n1.jpg,,0\n2.jpg,0,1\n")
    assert labels(store, manifest=folder / "a.csv") == ["glass;?metal", "?glass", "metal"]


def test_one_label_stops_at_text_that_looks_like_several(store, folder):
    (folder / "a.csv").write_text("path,label\n0.jpg,glass;metal\n1.jpg,glass\n2.jpg,metal\n")
    with pytest.raises(UserError, match=r'(?s)task: multi_label.*source.keep: \["glass;metal"\]'):
        listed(store, manifest=folder / "a.csv")
    assert (
        listed(store, manifest=folder / "a.csv", keep="glass;metal").records["label"][0].as_py()
        == "glass;metal"
    )


def test_blanks_are_absent_in_a_sheet_that_never_says_so(store, folder):
    (folder / "a.csv").write_text("path,glass,metal\n0.jpg,1,1\n1.jpg,1,\n2.jpg,,1\n")
    assert labels(store, manifest=folder / "a.csv") == ["glass;metal", "glass", "metal"]


def test_many_blanks_beside_few_zeros_are_asked_about(store, tmp_path):
    folder = write_files(tmp_path / "photos", [f"{number}.jpg" for number in range(8)])
    rows = [*(f"{number}.jpg,{('1,', ',1')[number % 2]}" for number in range(7)), "7.jpg,0,1"]
    (folder / "a.csv").write_text("\n".join(["path,glass,metal", *rows]))
    with pytest.raises(
        UserError, match=r"(?s)7 blank cells and only 1 with a 0.*blanks: absent.*blanks: unknown"
    ):
        labels(store, folder=folder)
    assert labels(store, folder=folder, blanks="absent") == ["glass", "metal"] * 4
    assert labels(store, folder=folder, blanks="unknown")[:2] == ["glass;?metal", "metal;?glass"]


@pytest.mark.parametrize("kind", ["manifest", "folder"])
@pytest.mark.parametrize(
    "text",
    [
        "path,labels\n0.jpg,glass;metal\n1.jpg,glass\n2.jpg,\n",
        "path,glass,metal\n0.jpg,1,1\n1.jpg,1,\n2.jpg,,\n",
    ],
)
def test_blank_rows_are_never_taken_for_negatives_unasked(store, folder, kind, text):
    (folder / "a.csv").write_text(text)
    source = {kind: folder / "a.csv" if kind == "manifest" else folder}
    with pytest.raises(UserError, match=r"(?s)1 of the 3 pictures.*blanks: absent.*unlabelled: skip"):
        labels(store, **source)
    assert labels(store, **source, blanks="absent") == EXPECTED
    assert labels(store, **source, unlabelled="skip") == EXPECTED[:2]


def test_the_same_picture_in_several_class_folders(store, tmp_path):
    folder = write_files(tmp_path / "photos", ["glass/0.jpg", "glass/1.jpg", "metal/2.jpg"])
    shutil.copy(folder / "glass/0.jpg", folder / "metal/again.jpg")
    assert labels(store, folder=folder) == ["glass;metal", "glass", "metal"]


@pytest.mark.parametrize("columns", [{"labels": LISTS}, {"glass": [1, 1, 0], "metal": [True, False, False]}])
def test_tables(store, tmp_path, columns):
    table = pa.table({"image": list(map(photo, range(3))), **columns})
    pq.write_table(table, tmp_path / "a.parquet")
    assert labels(store, table=tmp_path / "a.parquet") == EXPECTED
    found = listed(store, labelling=SEVERAL_LABELS, table=tmp_path / "a.parquet")
    assert list(contents(found).values()) == list(map(photo, range(3)))


def test_tfrecords(store, tmp_path):
    examples = (
        {"image/encoded": photo(at), "image/class/text": [name.encode() for name in names]}
        for at, names in enumerate(LISTS)
    )
    (tmp_path / "a.tfrecord").write_bytes(b"".join(frame(encode_example(each)) for each in examples))
    assert labels(store, tfrecords=tmp_path / "a.tfrecord") == EXPECTED


def test_hdf5(store, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["images"] = [np.asarray(tiny.picture("red", number)) for number in range(4)]
        file["labels"] = [[1, 1], [1, 0], [0, 0], [np.nan, 1]]
    source = {"path": tmp_path / "a.h5", "classes": ["glass", "metal"]}
    assert labels(store, hdf5=source) == [*EXPECTED, "metal;?glass"]


def test_a_correction_replaces_all_of_a_pictures_labels(store, folder, tmp_path):
    (folder / "a.csv").write_text("path,label\n0.jpg,metal\n1.jpg,glass\n0.jpg,glass\n2.jpg,metal\n")
    (tmp_path / "round.csv").write_text("key,label\n0.jpg,;\n1.jpg,metal;glass\n2.jpg,\n")
    assert labels(store, manifest=folder / "a.csv", corrections=tmp_path / "round.csv") == [
        ";",
        "glass;metal",
    ]


def split_rows(store, texts):
    random = np.random.default_rng
    rows = [
        {
            "key": str(at),
            "label": text,
            "sha1": random(at).bytes(20).hex(),
            "fingerprint": random(at).bytes(288),
        }
        for at, text in enumerate(texts)
    ]
    pictures, nulls = pa.Table.from_pylist(rows), pa.nulls(len(rows), pa.string())
    pictures = pictures.append_column("group", nulls).append_column("split", nulls)
    return assign_splits(store, "model", pictures, (), SEVERAL_LABELS).pictures.to_pylist()


def test_every_label_is_in_every_split_and_no_picture_moves(store):
    texts = [f"common;rare {at % 20}" for at in range(60)] + ["common", ";"] * 20 + ["common;single"]
    first = split_rows(store, texts)
    for label in range(20):
        assert len({row["split"] for row in first if row["label"] == f"common;rare {label}"}) == 3
    assert first[-1]["label"] == "common" and len(first) == len(texts)

    later = split_rows(store, [f"{text};new" for text in texts] + ["common"] * 30)
    assert [row["split"] for row in later[: len(first)]] == [row["split"] for row in first]


TARGET = {"class": "a", "precision": 0.9, "prevalence": 0.1}


@pytest.mark.parametrize(
    ("task", "sections", "message"),
    [
        ("multi_label", {"train": {"loss": "categorical_hinge"}}, "takes one class"),
        ("multi_label", {"train": {"metrics": ["top_5_accuracy"]}}, "takes one class"),
        ("multi_label", {"promote": {"detector": TARGET, "detectors": [TARGET]}}, "two detector targets"),
        ("single_label", {"promote": {"detectors": [TARGET]}}, "Set task: multi_label"),
        ("single_label", {"source": {"folder": "/photos", "separator": "|"}}, "Set task: multi_label"),
    ],
)
def test_settings_of_the_other_task_are_refused(task, sections, message):
    with pytest.raises(UserError, match=message):
        parse_job({"name": "a", "task": task, "source": {"folder": "/photos"}} | sections)
