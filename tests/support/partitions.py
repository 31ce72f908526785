"""Tables of pictures, and their scoring in partitions."""

from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

import imagepipeline
from imagepipeline.inference.releases import Release
from imagepipeline.inference.score import score_source
from imagepipeline.spec import parse_job
from imagepipeline_data.sources import cutting
from imagepipeline_data.sources.streaming import LargeSource
from imagepipeline_data.storage import Location, Store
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


class Scoring:
    """Scores with the model "tiny", in partitions of about 8 pictures."""

    def __init__(self, store, folder):
        self.store, self._out = store, folder / "out.parquet"

    @classmethod
    def trained_in(cls, folder, store=None):
        store = Store.at(store or folder / "store")
        imagepipeline.run(tiny.write_job(folder, preprocess=tiny.ONE_WORKER), store=store.root.uri)
        return cls(store, folder)

    def __call__(self, source, **sections):
        """Returns the result and the rows."""
        preprocess = {"workers": 1, "max_rejected": 0.2}
        job = parse_job({"name": "new", "source": source, "preprocess": preprocess, **sections})
        release = Release.find("tiny", None, self.store.root.uri)
        with mock.patch.object(cutting, "PICTURES", 8):
            result = score_source(release, job, self.store, Location.parse(self._out))
        return result, pq.read_table(self._out).to_pylist()

    def whole(self, source):
        with mock.patch.object(LargeSource, "partitions", return_value=None):
            return self(source)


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
