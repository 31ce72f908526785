"""What a source says about its pictures reaches the stored dataset."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import imagepipeline
from imagepipeline_data.dataset import Dataset
from imagepipeline_data.images.decode import pixels
from imagepipeline_data.records import decode_example, read_records
from imagepipeline_data.sources.listing import Record
from imagepipeline_data.sources.synthetic import draw_pictures
from imagepipeline_data.storage import Location


def test_groups_weights_rejects_and_a_grey_oblong_recipe(tmp_path, store):
    pictures = draw_pictures(Record("", member=f"0 {number % 2} {number}") for number in range(120))
    rows = [
        {"key": str(n), "image": data, "label": n % 2, "group": n % 40, "sample_weight": n / 4}
        for n, data in enumerate([*pictures, b"<html>"])
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet", row_group_size=25)
    job = {
        "source": {"table": tmp_path / "t.parquet"},
        "image": {"size": [32, 48], "grayscale": True, "resize": "pad"},
        "model": {"backbone": "resnet18", "pretrained": False},
    }
    result = imagepipeline.run(job, store=store.root.uri, until="preprocess")
    dataset = Dataset.open(Location.parse(result["dataset"]["uri"]))

    assert dataset.rejected().to_pylist() == [
        {"key": "120", "reason": "the file is an HTML page, not a picture"}
    ]
    stored = dataset.manifest().to_pylist()
    assert {row["key"]: row["weight"] for row in stored} == {str(n): n / 4 for n in range(120)}
    assert len({(int(row["key"]) % 40, row["split"]) for row in stored}) == 40
    assert len({row["duplicate_group"] for row in stored}) == 40
    with (dataset.folder / stored[0]["shard"]).open() as shard:
        picture = pixels(decode_example(next(read_records(shard))[1])["image/encoded"][0])
    assert picture.shape == (32, 48, 1)
    assert np.min(picture[:, :4]) > 250
