"""Every kind of stored source gives on HDFS what it gives on a local disk."""

import fastavro
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from imagepipeline.spec import load_job
from imagepipeline_data.records import encode_example, frame
from imagepipeline_data.storage import Location
from tests.support.sources import column, contents, listed, photo, write_files

SOURCES = {
    "photos": "folder",
    "list.csv": "manifest",
    "*.parquet": "table",
    "t.avro": "table",
    "r.tfrecord": "tfrecords",
    "d.h5": "hdf5",
}


def write_sources(folder):
    write_files(folder, ["photos/été/a #1?.jpg", "photos/b [2]/deep/x%20.jpg"])
    (folder / "list.csv").write_text("path,label\nphotos\\été\\a #1?.jpg,a\ngone.jpg,b\na:b.jpg,b\n", "utf-8")
    rows = [{"image": photo(number), "label": number % 2} for number in range(6)]
    pq.write_table(pa.Table.from_pylist(rows), folder / "t.parquet", row_group_size=2)
    fields = [{"name": "image", "type": "bytes"}, {"name": "label", "type": "int"}]
    with (folder / "t.avro").open("wb") as stream:
        fastavro.writer(stream, {"type": "record", "name": "row", "fields": fields}, rows, sync_interval=2000)
    (folder / "r.tfrecord").write_bytes(b"".join(frame(encode_example(row)) for row in rows))
    with h5py.File(folder / "d.h5", "w") as file:
        file["images"], file["labels"] = np.arange(96, dtype=np.uint8).reshape(2, 4, 4, 3), [0, 1]
    (folder / "job.yaml").write_text("source: photos")


def test_sources_and_job_files_on_hdfs(store, tmp_path):
    write_sources(tmp_path)
    Location.parse(tmp_path).copy_to(store / "data")
    for name, kind in SOURCES.items():
        local, remote = (listed(store, **{kind: str(top / name)}) for top in (tmp_path, store / "data"))
        assert column(remote, "label") == column(local, "label"), name
        assert contents(remote) == contents(local), name
    assert load_job(str(store / "data/job.yaml")).source.folder.path == str(store / "data/photos")
