import base64
import hashlib
import os
import subprocess
import sys

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import ChangedPicture
from imagepipeline_data.sources.listing import Record, table_of
from imagepipeline_data.sources.readers import read_pictures
from imagepipeline_data.sources.selection import plain_titles
from imagepipeline_data.sources.settings import TableSettings
from imagepipeline_data.sources.table import with_pixels
from tests.support.sources import column, contents, listed, photo

TEXT = ["null", "string"]
IMAGE = {
    "type": "record",
    "name": "image",
    "fields": [{"name": n, "type": TEXT} for n in ("image_bytes_b64", "error")],
}
FIELDS = {"image_file_name": TEXT, "label": TEXT, "image": ["null", IMAGE]}
SCHEMA = {
    "type": "record",
    "name": "row",
    "fields": [{"name": n, "type": kind} for n, kind in FIELDS.items()],
}


def wiki_rows(numbers):
    return [
        {
            "image_file_name": f"Photo_{number}.jpg",
            "label": "ab"[number % 2],
            "image": {"image_bytes_b64": base64.encodebytes(photo(number)).decode(), "error": None},
        }
        for number in numbers
    ]


def write_parquet(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), file, row_group_size=7)
    return file


def write_avro(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        fastavro.writer(stream, SCHEMA, rows, codec="snappy", sync_interval=5000)
    return file


@pytest.fixture(params=[write_parquet, write_avro])
def write(request):
    return request.param


def test_a_folder_of_parts_with_nested_base64(tmp_path, store, write):
    for part in range(2):
        write(tmp_path / f"table/part-{part}", wiki_rows(range(20 * part, 20 * part + 20)))
    for marker in ("_SUCCESS", ".part-0.crc", "README.md"):
        (tmp_path / "table" / marker).touch()
    listing = listed(store, table=tmp_path / "table")
    assert contents(listing) == {f"Photo_{number}.jpg": photo(number) for number in range(40)}
    assert column(listing, "label")["Photo_3.jpg"] == "b"
    assert column(listing, "sha1")["Photo_3.jpg"] == hashlib.sha1(photo(3)).hexdigest()
    order = [17, 3, 3, 4, 39, 6, 7, 0]
    assert list(read_pictures(listing.records.take(order))) == [photo(number) for number in order]


def test_rows_without_a_picture_are_rejects(tmp_path, store, write):
    rows = wiki_rows(range(5))
    rows[1]["image"] = {"image_bytes_b64": None, "error": "HTTP 404"}
    rows[2]["image"] = None
    rows[3]["image"]["image_bytes_b64"] = "not base64!"
    rows[4]["label"] = None
    good, *errors = column(listed(store, table=write(tmp_path / "t", rows)), "error").values()
    assert good is None
    assert all(
        part in error for part, error in zip(["HTTP 404", "empty", "base64", "no label"], errors, strict=True)
    )


def test_raw_bytes_chosen_columns_partitions_and_patterns(tmp_path, store):
    for number, kind in enumerate(["cat", "sea%20lion"]):
        write_parquet(tmp_path / f"t [1]/kind={kind}/0.parquet", [{"a": {"b": {"c": photo(number)}}}])
    (tmp_path / "t [1]/kind=cat/notes.txt").touch()
    table = {"path": tmp_path / "t [1]/*/*.parquet", "columns": {"image": "a.b.c", "label": "kind"}}
    listing = listed(store, table=table)
    assert column(listing, "label") == {
        "kind=cat/0.parquet#0": "cat",
        "kind=sea%20lion/0.parquet#0": "sea lion",
    }
    assert list(contents(listing).values()) == [photo(0), photo(1)]


def test_scoring_needs_no_label_column(tmp_path, store):
    file = write_parquet(tmp_path / "t", [{"image": photo(0)}])
    assert contents(listed(store, table=file, labelled=False)) == {"t#0": photo(0)}
    with pytest.raises(UserError, match=r'no column "label".*source\.table\.columns\.label'):
        listed(store, table=file)


def test_an_unchanged_file_is_not_read_again(tmp_path, store):
    file = write_parquet(tmp_path / "t", wiki_rows(range(3)))
    first, status = listed(store, table=file), file.stat()
    with file.open("r+b") as stream:
        stream.seek(4)
        stream.write(bytes(100))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert listed(store, table=file).records == first.records
    os.utime(file, (1, 1))
    with pytest.raises(UserError, match="damaged"):
        listed(store, table=file)


def test_a_file_that_is_cut_short_is_named(tmp_path, store, write):
    file = write(tmp_path / "t", wiki_rows(range(9)))
    file.write_bytes(file.read_bytes()[:-300])
    with pytest.raises(UserError, match=f"{file} is cut short"):
        listed(store, table=file)


def test_a_rewritten_table_never_passes_for_the_listed_one(tmp_path, store, write):
    listing = listed(store, table=write(tmp_path / "t", wiki_rows(range(20))))
    write(tmp_path / "t", wiki_rows(range(20, 30)))
    assert [type(data) for data in contents(listing).values()] == [ChangedPicture] * 20


def test_labels_from_a_manifest_and_pixels_from_a_table(tmp_path, store, write):
    (tmp_path / "local.jpg").write_bytes(photo(99))
    (tmp_path / "m.csv").write_text("key,label\nPhoto_9.jpg,x\nlocal.jpg,y\nPhoto_2.jpg,y\nnowhere.jpg,x\n")
    listing = listed(store, manifest=tmp_path / "m.csv", pixels=write(tmp_path / "t", wiki_rows(range(20))))
    assert contents(listing) == {"Photo_9.jpg": photo(9), "Photo_2.jpg": photo(2), "local.jpg": photo(99)}
    assert column(listing, "label")["Photo_9.jpg"] == "x"
    assert "does not exist" in column(listing, "error")["nowhere.jpg"]


def test_commons_titles_find_their_rows_and_misses_are_left_to_download(tmp_path, store):
    rows = wiki_rows(range(3))
    rows[2]["image"]["error"] = "HTTP 404"
    table = TableSettings(path=str(write_parquet(tmp_path / "t", rows)))
    wanted = table_of(Record(f"File:Photo {number}.jpg", "x", "original") for number in (7, 1, 2))
    filled = with_pixels(wanted, table, store, plain_titles)
    assert filled["uri"].is_valid().to_pylist() == [False, True, False]
    assert filled["error"].null_count == 3
    assert list(read_pictures(filled.take([1]))) == [photo(1)]


def test_one_large_row_group_is_never_held_whole(tmp_path):
    pictures = pa.table({"image": [os.urandom(100_000) for _ in range(600)]})
    pq.write_table(pictures, tmp_path / "t.parquet", write_batch_size=8, use_dictionary=False)
    code = """
import pyarrow as pa
from imagepipeline_data.storage import Store
from tests.support.sources import listed, read_pictures
records = listed(Store.at("{0}/store"), table="{0}/t.parquet", labelled=False).records
print(sum(map(len, read_pictures(records))), pa.default_memory_pool().max_memory())
"""
    read, peak = map(int, subprocess.check_output([sys.executable, "-c", code.format(tmp_path)]).split())
    assert read == 60_000_000
    assert peak < read / 4
