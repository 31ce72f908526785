"""Tables of pictures, and their scoring in partitions."""

from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

from imagepipeline.inference.releases import Release
from imagepipeline.inference.score import score_source
from imagepipeline.spec import parse_job
from imagepipeline_data.sources import cutting
from imagepipeline_data.storage import Location
from tests.support import tiny


def write_table(file, numbers, group=100, *, keys=True):
    """Even numbers are red and odd ones blue. The keys are the numbers, unless they are given or False."""
    images = [tiny.as_jpeg(tiny.picture(["red", "blue"][number % 2], 1000 + number)) for number in numbers]
    columns = {"image": pa.array(images, pa.binary())}
    if keys:
        columns["key"] = [*map(str, numbers)] if keys is True else keys
    file.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), file, row_group_size=group)
    return file


def score_in_two_processes(store, table, out, cluster):
    """Scores a table of the numbers below 20 in five partitions, and checks the rows."""
    cluster = cluster | {"worker": {"instances": 1}}
    job = parse_job(
        {"name": "new", "source": {"table": str(table)}, "preprocess": {"workers": 1}, "cluster": cluster}
    )
    with mock.patch.object(cutting, "PICTURES", 4):
        result = score_source(Release.find("tiny", None, store.root.uri), job, store, Location.parse(out))
    rows = [(row["key"], row["label"]) for row in pq.read_table(out).to_pylist()]
    assert rows == [(str(number), ["red", "blue"][number % 2]) for number in range(20)]
    assert result["partitions"]["total"] == 5
    assert result["work"] == {"downloaded": 0, "decoded": 20, "embedded": 20}
