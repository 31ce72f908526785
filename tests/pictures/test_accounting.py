"""Whatever in a source could hold labels, splits or groups is used, or stops the run with its settings."""

import gzip
import hashlib
import json
import pickle
import re

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imagepipeline.spec import parse_job
from imagepipeline.stages.ingest import ingest
from imagepipeline_data.errors import UserError
from imagepipeline_data.records import encode_example, frame
from tests.support.sources import column, listed, photo, write_files

COUNT = 48
LABELS = [("cat", "dog")[number // 2 % 2] for number in range(COUNT)]
PATHS = [f"{label}/photo{number:02}.jpg" for number, label in enumerate(LABELS)]
PAIRS = [str(number // 2) for number in range(COUNT)]


def cycle(*values):
    """Gives a column that says nothing about the labels."""
    return [values[number // 4 % len(values)] for number in range(COUNT)]


def as_csv(**columns):
    return "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])


@pytest.fixture
def photos(tmp_path):
    return write_files(tmp_path / "photos", PATHS)


@pytest.fixture
def manifest(photos, store):
    def read(chosen=None, **columns):
        (photos / "m.csv").write_text(as_csv(path=PATHS, label=LABELS, **columns))
        return listed(store, manifest={"path": photos / "m.csv", "columns": chosen or {}})

    return read


@pytest.fixture
def beside(photos, store):
    """Lists the class folders with these files."""

    def read(files=None, **settings):
        for name, content in (files or {}).items():
            (photos / name).parent.mkdir(exist_ok=True)
            (photos / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return listed(store, folder={"path": photos, **settings})

    return read


def values(listing, name):
    """Gives a column in the order of PATHS."""
    found = column(listing, name)
    return [found[path] for path in PATHS] if PATHS[0] in found else list(found.values())


@pytest.mark.parametrize(
    "name", ["patient_id", "Subject", "sequence", "StudyInstanceUID", "lesionid", "patient_hash", "video_url"]
)
def test_a_column_that_names_subjects_groups_them(manifest, name):
    assert values(manifest(**{name: PAIRS}), "group") == PAIRS
    assert not any(values(manifest({"group": False}, **{name: PAIRS}), "group"))


def test_of_nested_groups_the_outermost_counts(manifest):
    studies = [f"{pair}-{number % 2 * (number > 8)}" for number, pair in enumerate(PAIRS)]
    assert values(manifest(study_id=studies, visit=[1, 2] * 24, patient_id=PAIRS), "group") == PAIRS


def test_groups_are_found_in_every_kind_of_table(beside, photos, tmp_path, store):
    rows = list(enumerate(zip(LABELS, PAIRS, strict=True)))
    pq.write_table(
        pa.table({"image": [*map(photo, range(COUNT))], "label": LABELS, "patient_id": PAIRS}),
        tmp_path / "a.parquet",
    )
    examples = (
        {"image": photo(at), "label": [label.encode()], "patient_id": [int(pair)]}
        for at, (label, pair) in rows
    )
    (tmp_path / "a.tfrecord").write_bytes(b"".join(frame(encode_example(each)) for each in examples))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(x=np.zeros((COUNT, 8, 8), "uint8"), y=LABELS, patient_id=[*map(int, PAIRS)])
    coco = {
        "images": [{"id": at, "file_name": PATHS[at], "seq_id": pair} for at, (_, pair) in rows],
        "annotations": [{"image_id": at, "category_id": label} for at, (label, _) in rows],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    for source in (
        {"table": tmp_path / "a.parquet"},
        {"tfrecords": tmp_path / "a.tfrecord"},
        {"hdf5": tmp_path / "a.h5"},
        {"manifest": {"path": tmp_path / "coco.json", "root": photos}},
    ):
        assert values(listed(store, **source), "group") == PAIRS, source
    names = [path.partition("/")[2] for path in PATHS]
    assert (
        values(beside({"meta/people.csv": as_csv(file=names, subject=PAIRS, sex=cycle("f", "m"))}), "group")
        == PAIRS
    )


def test_groups_are_found_in_paths(tmp_path, store):
    names = [f"{LABELS[at]}/Patient{pair:0>2}/view{at % 2}.jpg" for at, pair in enumerate(PAIRS)]
    groups = column(listed(store, folder=(folder := write_files(tmp_path / "p", names))), "group")
    assert [groups[name] for name in names] == [f"patient{pair:0>2}" for pair in PAIRS]
    assert not any(values(listed(store, folder={"path": folder, "columns": {"group": False}}), "group"))


def test_a_few_groups_in_paths_stop_the_run_unless_they_are_the_classes(tmp_path, store):
    videos = write_files(tmp_path / "v", [f"{'ab'[at % 2]}/video{at % 8}_{at}.jpg" for at in range(24)])
    with pytest.raises(UserError, match=r"8 groups(?s:.*)source\.folder\.columns\.group: false"):
        listed(store, folder=videos)
    people = write_files(tmp_path / "p", [f"person{at % 3}/{at}.jpg" for at in range(12)])
    assert not any(values(listed(store, folder=people), "group"))


def test_a_sheet_that_labels_whole_folders_is_asked_about(tmp_path, store):
    folder = write_files(tmp_path / "p", names := [f"ward {at % 8}/{at}.jpg" for at in range(24)])
    (folder / "a.csv").write_text(as_csv(path=names, finding=["ill", "well"] * 12))
    with pytest.raises(UserError, match=r"columns\.label: finding"):
        listed(store, folder=folder)


WARDS = [f"ward {number}" for number in range(8)]


@pytest.mark.parametrize(
    ("name", "text", "stops"),
    [
        ("a.csv", as_csv(ward=WARDS, finding=["ill", "well"] * 4), True),
        ("a.csv", as_csv(ward=WARDS, finding=[0, 1] * 4).partition("\n")[2], True),
        ("test.txt", "\n".join(WARDS[:2]), True),
        ("classes.txt", "\n".join(WARDS), False),
        ("a.csv", as_csv(ward=WARDS, label=[*"abcdefgh"], pictures=[30, 40] * 4, author=[*"xy"] * 4), False),
    ],
    ids=["labels", "no header", "a split", "the classes", "their names and sizes"],
)
def test_a_sheet_that_names_only_folders_stops_if_it_sorts_them(tmp_path, store, name, text, stops):
    folder = write_files(tmp_path / "p", [f"{ward}/{at}.jpg" for ward in WARDS for at in range(2)])
    (folder / name).write_text(text)
    if stops:
        with pytest.raises(UserError, match=rf'(?s)folders.*path,label,split,group.*ignore: \["{name}"\]'):
            listed(store, folder=folder)
    assert len(listed(store, folder={"path": folder, "ignore": [name] * stops}).records) == 16


def test_a_test_set_is_not_asked_about_groups_or_splits_and_is_told_its_own_settings(photos, store):
    def ingested(**columns):
        (photos.parent / "m.csv").write_text(as_csv(path=[f"photos/{each}" for each in PATHS], **columns))
        sources = {"source": {"folder": str(photos)}, "test_sets": {"wild": {"manifest": "m.csv"}}}
        job = parse_job({"name": "p", "model": {"backbone": "resnet18"}, **sources}, base=photos.parent)
        return ingest(job, store)[0]

    run = ingested(label=LABELS, patient_id=cycle(1, 2, 3), cage_id=cycle(*range(12)), fold=cycle(0, 1))
    assert len(run.pictures()) == 2 * COUNT and not run.warnings
    with pytest.raises(UserError, match=r"test_sets\.wild\.manifest\.columns\.label: corrected_label"):
        ingested(label=LABELS, corrected_label=LABELS[::-1])


def test_groups_are_found_in_sidecars(beside):
    files = {
        path.replace(".jpg", ".json"): json.dumps({"from": {"video": pair}})
        for path, pair in zip(PATHS, PAIRS, strict=True)
    }
    assert values(beside(files), "group") == PAIRS


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("patient_id", cycle(1, 2, 3, 4)),
        ("roll", PAIRS),
        ("cage_id", cycle(*range(12))),
        ("origin", cycle(*(f"tray{number}" for number in range(12)))),
    ],
    ids=["too few", "gives away the label", "called an id", "holds ids"],
)
def test_a_column_that_may_hold_groups_is_asked_about(manifest, name, cells):
    with pytest.raises(UserError, match=rf"(?s)manifest\.columns\.group: {name}.*columns\.group: false"):
        manifest(**{name: cells})
    assert values(manifest({"group": name}, **{name: cells}), "group") == [*map(str, cells)]
    assert not any(values(manifest({"group": False}, **{name: cells}), "group"))


def test_too_few_groups_to_split_are_named_as_the_cause(manifest):
    with pytest.raises(UserError, match=r'2 groups \("north", "south"\).*needs 3 groups.*columns\.group'):
        manifest({"group": "site"}, site=cycle("north", "south"))


def test_splits_and_second_labels_go_by_what_the_column_holds(manifest):
    splits = cycle("train", "validation", "test")
    assert values(manifest(usage=splits), "split") == splits
    with pytest.raises(UserError, match=r'(?s)"kfold".*looks like splits.*columns\.split: false'):
        manifest(kfold=cycle(0, 1, 2))
    with pytest.raises(UserError, match=r"columns\.label: corrected_label"):
        manifest(corrected_label=["dog", *[""] * (COUNT - 1)])


def test_a_column_that_no_file_has_is_refused(beside):
    with pytest.raises(UserError, match=r'column "patient"\. Did you mean "patient_id"'):
        beside({"a.csv": as_csv(path=PATHS, patient_id=PAIRS)}, columns={"group": "patient"})


def test_harmless_columns_stop_nothing(manifest, beside):
    columns = {
        "width": [100 + int(pair) for pair in PAIRS],
        "taken": [f"2024-05-{1 + int(pair):02}" for pair in PAIRS],
        "url": [f"https://example.org/{pair}" for pair in PAIRS],
        "notes": cycle("blurred", "dark", ""),
        "class_id": [int(label == "dog") for label in LABELS],
        "patient_id": range(COUNT),
        "weight": cycle(3.5, 20),
    }
    for listing in (manifest(**columns), beside()):
        assert (
            listing.records.select(["group", "split", "weight"]).to_pylist()
            == [dict.fromkeys(["group", "split", "weight"])] * COUNT
        )
    assert not any(values(manifest(age_group=cycle("young", "old")), "group"))
    assert values(manifest({"weight": "weight"}, **columns), "weight") == columns["weight"]


def lines(pattern):
    digests = (hashlib.sha256(path.encode()).hexdigest() for path in PATHS)
    return "".join(
        pattern.format(path=path, digest=digest, who=who) + "\n"
        for path, digest, who in zip(PATHS, digests, cycle("Ann", "Bo, Jr."), strict=True)
    )


def test_harmless_files_stop_nothing(beside):
    swapped = LABELS[::-1]
    files = {
        "LICENSE.txt": lines("{path} CC-BY by {who}"),
        "thanks.txt": lines("{path} by {who} - https://example.org/{digest}"),
        "SHA256SUMS": lines("{digest}  {path}"),
        "checks.txt": lines("SHA256 ({path}) = {digest}"),
        "README.roboflow.txt": "This dataset was exported with 48 images.",
        "todo.txt": f"{PATHS[0]} is blurred",
        "predict.txt": lines("{path}\tcat\t0.75"),
        "held_back.csv": as_csv(key=PATHS[::4], label=LABELS[::4], predicted=["dog"] * 12),
        "files.txt": lines("{path}"),
        "labels.txt": "cat\ndog\n",
        "history.csv": as_csv(id=range(9), loss=[1, 2, 3] * 3),
        "scores.csv": as_csv(
            key=PATHS, label=swapped, score=cycle(0.5, 1), version=cycle(1), error=cycle("")
        ),
        "suspects.csv": as_csv(key=PATHS, label=swapped, suggested=LABELS, split=cycle("train", "test")),
        "predictions.csv": as_csv(key=PATHS, label=LABELS, predicted=swapped),
        "attribution.csv": as_csv(
            key=PATHS, licence=cycle(""), label=LABELS, split=cycle("train", "test"), sha1=PAIRS
        ),
        **{path.replace(".jpg", ".txt"): f"A photo of a {path[:3]} on the sofa" for path in PATHS},
        **{path.replace(".jpg", ".xmp"): "<x:xmpmeta/>" for path in PATHS},
    }
    assert beside().records == beside(files).records


@pytest.mark.parametrize(
    ("files", "pattern"),
    [
        (
            {"a.xml": "<set>\n" + lines('<image name="{path}"><tag label="{who}"/></image>') + "</set>"},
            "a.xml",
        ),
        ({"a.json": json.dumps({"fold one": PATHS[:9], "fold two": PATHS[9:]})}, "a.json"),
        ({"a.pkl": pickle.dumps(dict(zip(PATHS, PAIRS, strict=True)))}, "a.pkl"),
        ({"y.txt": "\n".join(cycle("0", "1"))}, "y.txt"),
        ({"y.npy": b"\x93NUMPY\1\0v\0{'descr': '<i8', 'shape': (48,), }"}, "y.npy"),
        ({"a.csv.gz": gzip.compress(as_csv(path=PATHS, patient=PAIRS).encode())}, "a.csv.gz"),
        ({"a.txt": lines("{who} {path}").replace("Bo, Jr.", "Bo")}, "a.txt"),
        ({"imagelabels.mat": b"MATLAB 5.0\0\0\0"}, "imagelabels.mat"),
        ({f"labels/{path[4:-4]}.txt": "3 0.5 0.5 0.2 0.2" for path in PATHS}, "*.txt"),
    ],
    ids=["xml", "json", "binary", "a line each", "an array", "gzip", "label first", "compressed", "sidecars"],
)
def test_a_file_that_cannot_be_read_says_so_and_shows_a_manifest(beside, files, pattern):
    expected = (
        rf'(?s)cannot read it.*path,label,split,group\n +{PATHS[0]},.*ignore: \["{re.escape(pattern)}"\]'
    )
    with pytest.raises(UserError, match=expected):
        beside(files)
    assert values(beside(ignore=pattern), "label") == LABELS


def test_such_a_file_is_named_where_no_layout_fits(tmp_path, store):
    folder = write_files(tmp_path / "flat", ["first.jpg", "second.jpg"])
    (folder / "a.yaml").write_text("first.jpg:\n  - cat\nsecond.jpg:\n  - dog\n")
    with pytest.raises(UserError, match=r"(?s)no class folders.*a\.yaml names .* cannot read it"):
        listed(store, folder=folder)


@pytest.mark.parametrize(
    ("name", "cells"), [("label", ["dog", *LABELS[1:]]), ("colour", cycle("black", "white"))]
)
@pytest.mark.parametrize("file", ["a.csv", "metadata.csv"])
def test_a_sheet_with_other_labels_than_the_folders_is_asked_about(beside, file, name, cells):
    with pytest.raises(UserError, match=rf'(?s)columns\.label: {name}.*ignore: \["{file}"\]'):
        beside({file: as_csv(file_name=PATHS, **{name: cells})})
    assert values(beside(columns={"label": name}), "label") == cells
    assert values(beside(ignore=file), "label") == values(beside(layout="classes"), "label") == LABELS


def test_lists_give_the_splits_unless_it_is_unclear_what_they_list(beside, photos, store):
    assert values(beside({"test.txt": "\n".join(PATHS[:8])}), "split") == ["test"] * 8 + ["train"] * 40
    assert not any(values(listed(store, folder=photos, splits="ignore"), "split"))
    with pytest.raises(UserError, match=r"(?s)hard\.txt lists 9 pictures.*source\.exclude.*ignore"):
        beside({"hard.txt": "\n".join(PATHS[-9:])})
    assert len(listed(store, folder=photos, exclude=photos / "hard.txt").records) == COUNT - 9
