"""A large source gives what it would give if it were taken whole. Here a partition has about 8 pictures."""

import json
import os
import re
import signal
import threading
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import fastavro
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.caches import prediction_cache
from imagepipeline.artifacts.registry import Registry
from imagepipeline.inference import partitions
from imagepipeline.maintenance.gc import collect
from imagepipeline_data import rejects
from imagepipeline_data.beam import decoding
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.sources import cutting, hashes, supplied, table
from imagepipeline_data.sources.listing import Record, Request
from imagepipeline_data.sources.partitions import Partition
from imagepipeline_data.sources.paths import Finders
from imagepipeline_data.sources.settings import SourceSettings, SyntheticSettings
from imagepipeline_data.sources.streaming import LargeSource
from imagepipeline_data.sources.synthetic import list_synthetic
from imagepipeline_data.storage.layout import PICTURES
from tests.support import forks, tiny
from tests.support.damage import damage
from tests.support.partitions import Scoring, write_table

NO_WORK = {"downloaded": 0, "decoded": 0, "embedded": 0}


@pytest.fixture(autouse=True)
def _small_partitions(monkeypatch):
    monkeypatch.setattr(cutting, "PICTURES", 8)
    monkeypatch.setattr(cutting, "FILE_BYTES", 1)


@pytest.fixture
def score(cli, tmp_path):
    def score(source, *options, **sections):
        job = {"source": source, "preprocess": {"max_rejected": 0.2, "workers": 1}, **sections}
        (file := tmp_path / "job.yaml").write_text(json.dumps(job, default=str))
        result = json.loads(cli("score", "tiny", file, "--out", tmp_path / "out.parquet", "--json", *options))
        return result, pq.read_table(tmp_path / "out.parquet").to_pylist()

    return score


@pytest.fixture
def as_if_whole(score, monkeypatch):
    """Scores a source in partitions and then whole, checks that both tell the same, and returns the first."""

    def told(result):
        page = re.sub(r"[-\d]+ \d\d:\d\d UTC", "", Path(result["page"]).read_text())
        return {**result, "run": None, "work": None, "partitions": None, "page": page}

    def as_if_whole(source, *options):
        result, rows = score(source, *options)
        with monkeypatch.context() as patch:
            patch.setattr(cutting, "PICTURES", 1000)
            patch.setattr(cutting, "FILE_BYTES", 1 << 30)
            whole, expected = score(source, *options)
        assert result["partitions"]["total"] > 1 and whole["partitions"] is None
        assert rows == expected and told(result) == told(whole) and whole["work"] == NO_WORK
        return result, rows

    return as_if_whole


def test_a_folder_gives_the_same_rows_features_and_page(as_if_whole, uploads):
    tiny.picture("yellow", 0).save(uploads / "strange.jpg")
    result, rows = as_if_whole({"folder": uploads}, "--with-features")
    assert (result["scored"], result["rejected"], result["work"]["embedded"]) == (41, 3, 41)
    assert (uploads / "strange.jpg").as_uri() in Path(result["page"]).read_text()
    assert sum(bool(row["features"]) for row in rows) == 41


def test_tables_are_cut_and_joined_whatever_their_row_groups(as_if_whole, tmp_path):
    for name, numbers, group in [("a", range(21), 21), ("b", range(21, 40), 3), ("c", [40], 1), ("d", [], 1)]:
        write_table(tmp_path / f"tables/{name}.parquet", numbers, group, keys=False)
    result, rows = as_if_whole({"folder": tmp_path / "tables"})
    assert result["partitions"]["total"] == 5 and result["work"]["decoded"] == 41
    assert [row["key"] for row in rows[20:22]] == ["a.parquet#20", "b.parquet#0"]
    assert [row["label"] for row in rows] == ["red", "blue"] * 20 + ["red"]


def test_tfrecord_files_are_partitions(as_if_whole, store):
    (dataset, _), *_ = layout.DATASETS.find(store)
    as_if_whole({"tfrecords": [*map(str, Path(dataset.path).rglob("*.tfrecord"))]})


def test_avro_files_are_partitions_and_pixels(as_if_whole, tmp_path):
    fields = [{"name": "key", "type": "string"}, {"name": "image", "type": "bytes"}]
    for at in range(3):
        rows = pq.read_table(write_table(tmp_path / "t.parquet", range(8 * at, 8 * at + 8))).to_pylist()
        with (tmp_path / f"{at}.avro").open("wb") as stream:
            fastavro.writer(
                stream, {"type": "record", "name": "row", "fields": fields}, rows, sync_interval=3000
            )
    (tmp_path / "list.csv").write_text("path\n" + "\n".join(map(str, range(20, 0, -1))))
    assert as_if_whole({"table": tmp_path / "*.avro"})[0]["scored"] == 24
    assert as_if_whole({"manifest": tmp_path / "list.csv", "pixels": tmp_path / "*.avro"})[0]["scored"] == 20


def test_an_hdf5_file_is_cut(as_if_whole, tmp_path):
    (folder := tmp_path / "arrays").mkdir()
    with h5py.File(folder / "x.h5", "w") as file, h5py.File(folder / "y.h5", "w") as labels:
        file["images"] = [
            np.asarray(tiny.picture(["red", "blue"][n % 2], n, (32, 32))) / 255 for n in range(24)
        ]
        labels["labels"] = [0, 1] * 12
    result, rows = as_if_whole({"hdf5": folder})
    assert result["partitions"]["total"] == 3
    assert [(row["key"], row["label"]) for row in rows[15:17]] == [("x.h5#15", "blue"), ("x.h5#16", "red")]


HOOK = """
from tests.support import tiny

def pictures():
    yield from ({"image": tiny.picture(["red", "blue"][n % 2], 300 + n % 38)} for n in range(40))
    yield {"image": b"", "key": "empty"}
"""


def test_a_hooks_pictures_are_stored_as_they_come(store, tmp_path, monkeypatch):
    monkeypatch.setattr(supplied, "_MOST_HELD", 16)
    (tmp_path / "supplier.py").write_text(HOOK)
    score = partial(
        Scoring(store, tmp_path), {"hook": "supplier:pictures"}, code=[str(tmp_path / "supplier.py")]
    )
    result, rows = score()
    assert [row["label"] for row in rows] == ["red", "blue"] * 20 + [None] and result["work"]["decoded"] == 39
    assert len([*(store / "cache/downloads").walk()]) == 3
    assert score()[0]["partitions"]["reused"] == result["partitions"]["total"] > 2


def test_keys_that_repeat_in_other_partitions_are_told_apart(as_if_whole, score, uploads, tmp_path):
    write_table(tmp_path / "tables/a.parquet", range(8))
    write_table(tmp_path / "tables/b.parquet", [0, *range(10, 17)], keys=["0", "1", "2", *"abcde"])
    _, rows = score({"table": tmp_path / "tables"})
    assert [row["key"] for row in rows] == [*"01234567", "1 (2)", "2 (2)", *"abcde"]
    (tmp_path / "out.txt").write_text("7\n2 (2)\n")
    _, rows = as_if_whole({"table": tmp_path / "tables", "exclude": tmp_path / "out.txt"})
    assert [row["key"] for row in rows] == [*"0123456", "1 (2)", *"abcde"]
    (tmp_path / "out.txt").write_text("1\n")
    _, rows = as_if_whole({"table": tmp_path / "tables", "exclude": tmp_path / "out.txt"})
    assert [row["key"] for row in rows] == [*"0234567", "1 (2)", "2 (2)", *"abcde"]

    names = [f"red {number}.jpg" for number in range(100, 120)]
    (uploads / "list.csv").write_text("\n".join(["path", *names, "absent.jpg", names[0]]))
    (tmp_path / "out.txt").write_text(names.pop())
    result, rows = as_if_whole({"manifest": uploads / "list.csv", "exclude": tmp_path / "out.txt"})
    assert [row["key"] for row in rows] == [*names, "absent.jpg"] and result["work"]["decoded"] == 19


def test_a_repeated_key_is_not_given_the_name_of_another(as_if_whole, score, tmp_path):
    write_table(tmp_path / "tables/a.parquet", range(8), keys=[*"aabcdefg"])
    write_table(tmp_path / "tables/b.parquet", [1, *range(10, 17)], keys=["a (2)", *"ahijklm"])
    expected = ["a", "a (3)", *"bcdefg", "a (2)", "a (4)", *"hijklm"]
    assert [row["key"] for row in score({"table": tmp_path / "tables"})[1]] == expected
    (tmp_path / "out.txt").write_text(expected.pop())
    _, rows = as_if_whole({"table": tmp_path / "tables", "exclude": tmp_path / "out.txt"})
    assert [row["key"] for row in rows] == expected


def test_a_percentage_is_that_of_each_whole_split(as_if_whole, uploads, tmp_path):
    splits = {"train": range(30), "test": range(30, 33)}
    tables = {split: write_table(tmp_path / f"{split}.parquet", numbers) for split, numbers in splits.items()}
    result, rows = as_if_whole({"table": tables, "percent": 50})
    assert len(rows) == result["work"]["decoded"] == 15 + 2
    assert len(as_if_whole({"folder": uploads, "percent": 50})[1]) == 22


def test_pixels_come_from_a_table_in_its_order(as_if_whole, uploads, tmp_path):
    write_table(tmp_path / "pixels/a.parquet", range(30))
    write_table(tmp_path / "pixels/b.parquet", [41, 42], keys=["28", "42"])
    names = ["42", "red 100.jpg", *map(str, range(28, 8, -1)), "absent.jpg", "28"]
    (uploads / "list.csv").write_text("\n".join(["path", *names]))
    result, rows = as_if_whole({"manifest": uploads / "list.csv", "pixels": tmp_path / "pixels"})
    expected = [(str(number), ["red", "blue"][number % 2]) for number in (*range(9, 29), 42)]
    assert [(row["key"], row["label"]) for row in rows] == [
        *expected,
        ("red 100.jpg", "red"),
        ("absent.jpg", None),
    ]
    assert result["work"]["decoded"] == 22


def test_only_a_partition_whose_file_changed_is_scored_again(score, tmp_path, monkeypatch):
    for at in range(3):
        write_table(tmp_path / f"tables/{at}.parquet", range(8 * at, 8 * at + 8))
    _, before = score(source := {"table": tmp_path / "tables"})
    with monkeypatch.context() as patch:
        patch.setattr(partitions, "launch", lambda task: pytest.fail("There is nothing to launch."))
        result, rows = score(source)
    assert (result["partitions"], result["work"], rows) == ({"total": 3, "reused": 3}, NO_WORK, before)

    write_table(tmp_path / "tables/1.parquet", [*range(8, 15), 100], keys=[*map(str, range(8, 16))])
    result, rows = score(source)
    assert result["partitions"]["reused"] == 2 and result["work"]["decoded"] == 1
    assert [row["key"] for row, old in zip(rows, before, strict=True) if row != old] == ["15"]
    assert (before[15]["label"], rows[15]["label"]) == ("blue", "red")


def test_only_a_changed_picture_of_a_folder_is_read_again(score, uploads, monkeypatch, caplog):
    caplog.set_level("INFO")
    score({"folder": uploads})
    tiny.picture("green", 101).save(uploads / "red 105.jpg")
    hashed, real = [], hashes._hash
    monkeypatch.setattr(hashes, "_hash", lambda uri: hashed.append(uri) or real(uri))
    result, rows = score({"folder": uploads})
    assert result["partitions"]["total"] - result["partitions"]["reused"] == len(hashed) == 1
    assert "partition 1 of its 1\n" in caplog.text
    assert [row["key"] for row in rows if row["label"] == "green"] == ["red 105.jpg"]


def test_a_new_picture_does_not_move_the_partitions_after_it(store, tmp_path, monkeypatch):
    def keys(numbers):
        (tmp_path / "list.csv").write_text("\n".join(["path", *(f"{number}.jpg" for number in numbers)]))
        source, request = (
            SourceSettings(manifest=str(tmp_path / "list.csv")),
            Request(store, "x", 32, labelled=False),
        )
        return {partition.key for partition in LargeSource(source, request, 2).partitions()}

    monkeypatch.setattr(cutting, "PICTURES", 100)
    before = keys(range(1, 1000))
    assert len(before) > 5 and len(keys(range(1000)) - before) == 1


KILLED_IN_THE_THIRD = """
import itertools, os, signal
from imagepipeline.cli import main
from imagepipeline_data.sources import cutting, table

cutting.PICTURES, real, calls = 8, table.identified, itertools.count()
table.identified = lambda *row: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 20 else real(*row)
main()
"""


def test_a_killed_scoring_goes_on_with_the_partitions_that_were_left(score, store, tmp_path):
    write_table(tmp_path / "table.parquet", range(32))
    (job := tmp_path / "killed.yaml").write_text("source: {table: table.parquet}")
    out = tmp_path / "out.parquet"
    killed = forks.python(KILLED_IN_THE_THIRD, "score", "tiny", job, "--out", out, "--store", store.root.uri)
    assert killed.returncode == -signal.SIGKILL and not list(tmp_path.glob("*out.parquet*"))

    (store / "cache").remove()  # What is reused can only be the partitions' own answers.
    prediction_cache(store, Registry(store, "tiny").version().classifier).folder.remove()
    result, rows = score({"table": tmp_path / "table.parquet"})
    assert result["partitions"] == {"total": 4, "reused": 2} and result["work"]["decoded"] == 16
    assert [(row["key"], row["label"]) for row in rows] == [
        (str(n), ["red", "blue"][n % 2]) for n in range(32)
    ]


def test_a_failure_that_passes_and_a_damaged_partition_are_made_good(score, store, uploads, monkeypatch):
    with monkeypatch.context() as patch:
        real = hashes._hash
        patch.setattr(hashes, "_hash", lambda uri: (None, "busy") if "red 105" in uri else real(uri))
        assert score({"folder": uploads})[0]["rejected"] == 4
    result, rows = score({"folder": uploads})
    assert result["rejected"] == 3 and result["partitions"]["reused"] == result["partitions"]["total"] - 1

    newest = max(Path(store.root.path).glob("predictions/*/answers.parquet"), key=os.path.getmtime)
    damage(newest, "flipped")
    again, same = score({"folder": uploads})
    assert same == rows and again["partitions"] == result["partitions"]


def test_the_launch_of_a_later_run_may_have_less_to_do(score, store, tmp_path, monkeypatch, caplog):
    def launch_for_none(task):
        real(replace(task, output=store / "predictions" / ("0" * 24)))
        store.build(task.output, lambda _: {"work": {}, "outputs": {}})

    real = partitions.launch
    monkeypatch.setattr(partitions, "launch", launch_for_none)
    assert score({"table": write_table(tmp_path / "table.parquet", range(16))})[0]["scored"] == 16
    assert "cannot see" not in caplog.text


def test_a_file_that_changes_meanwhile_stops_the_scoring(score, tmp_path, monkeypatch):
    file, real = write_table(tmp_path / "table.parquet", range(16)), table.identified
    monkeypatch.setattr(table, "identified", lambda *row: os.utime(file, (1, 1)) or real(*row))
    with pytest.raises(RetriableError, match=r"table\.parquet has changed since the run began"):
        score({"table": file})


def test_rejects_and_exclusions_count_across_partitions(score, uploads, tmp_path):
    with pytest.raises(UserError, match=r"(?s)3 of 43 pictures.*preprocess\.max_rejected.*page\.jpg"):
        score({"folder": uploads}, preprocess={"workers": 1})
    assert not list(tmp_path.glob("*out.parquet*"))
    (tmp_path / "all.txt").write_text("\n".join(map(str, range(16))))
    with pytest.raises(UserError, match=r"has no pictures outside source\.exclude"):
        score({"table": write_table(tmp_path / "t.parquet", range(16)), "exclude": tmp_path / "all.txt"})


def test_a_common_reason_is_found_among_any_number_of_others(monkeypatch):
    monkeypatch.setattr(rejects, "_MOST_REASONS", 10)
    reasons = [f"{n} does not exist" if n < 500 or n % 2 else "it is empty" for n in range(1000)]
    tally = rejects.Rejects(pa.table({"key": [*map(str, range(1000))], "reason": reasons}))
    assert tally.pictures == 1000 and len(tally.commonest(1000)) <= 20
    assert tally.commonest(1)[0][:2] == ("it is empty", 250)


def test_a_partition_is_out_of_reach_where_its_files_are_absent_or_others(uploads):
    files = sorted(uploads.glob("red*"))
    stamps = (f"{file.stat().st_size}:{file.stat().st_mtime_ns}" for file in files)
    partition = Partition.of_records(
        Record(file.name, uri=str(file), member=stamp) for file, stamp in zip(files, stamps, strict=True)
    )
    assert partition.within_reach(Finders())
    files[5].write_bytes(b"another")
    assert not partition.within_reach(Finders())
    files[5].unlink()
    assert not partition.within_reach(Finders())


def test_the_other_threads_stop_decoding_when_one_is_interrupted(store, monkeypatch):
    records = list_synthetic(SyntheticSettings(pictures=4000), Request(store, "x", 32)).records
    real, recipe, both = decoding.read_pictures, Recipe(size=24), threading.Barrier(2)

    def read_pictures(piece, side):
        both.wait(60)
        if piece["key"][0] == records["key"][0]:
            raise KeyboardInterrupt
        return real(piece, side)

    monkeypatch.setattr(decoding, "read_pictures", read_pictures)
    with pytest.raises(KeyboardInterrupt):
        decoding.LocalDecoding(store, recipe, 2).decode_missing(records)
    assert len(picture_cache(store, recipe).index()) < 2000


def test_gc_spares_the_caches_of_a_recent_scoring(score, store, uploads):
    score({"folder": uploads})
    segments = sorted(file.path for file, _ in PICTURES.find(store))
    for segment in segments:
        os.utime(segment, (1, 1))
    collect(store, grace=timedelta(1), expiry=timedelta(1))
    assert sorted(file.path for file, _ in PICTURES.find(store)) == segments
