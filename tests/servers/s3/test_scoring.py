"""Scoring in partitions, with the source and the store in a bucket."""

import pytest

from imagepipeline.inference import partitions
from imagepipeline.runtime import partition_worker
from imagepipeline_data.sources import manifest
from tests.support import s3, tiny
from tests.support.partitions import Scoring


@pytest.fixture(scope="module")
def scoring(seaweed, tmp_path_factory):
    return Scoring.trained_in(tmp_path_factory.mktemp("scoring"), s3.new_prefix())


@pytest.fixture
def put(client, bucket):
    def put(name, data):
        with client.open_output_stream(f"{bucket}/{name}", compression=None) as stream:
            stream.write(data)

    return put


@pytest.fixture
def source(put, bucket, tmp_path, monkeypatch):
    """Thirty red pictures, of which the last is absent. The submitter looks up the first two."""
    monkeypatch.setattr(manifest, "_MOST_MISSING_AT_THE_START", 2)
    for number in range(29):
        put(f"{number}.jpg", tiny.as_jpeg(tiny.picture("red", 500 + number)))
    (tmp_path / "list.csv").write_text("path\n" + "".join(f"{number}.jpg\n" for number in range(30)))
    return {"manifest": {"path": str(tmp_path / "list.csv"), "root": f"s3://{bucket}"}}


def test_the_workers_look_up_a_manifests_files_and_find_what_has_changed(
    scoring, source, put, bucket, proxy, monkeypatch
):
    before_launch, launch = [], partitions.launch
    monkeypatch.setattr(
        partitions, "launch", lambda task: before_launch.extend(proxy.requests) or launch(task)
    )
    first, rows = scoring(source)
    assert f"HEAD /{bucket}/20.jpg" in set(proxy.requests) - set(before_launch)
    assert rows == scoring.whole(source)[1] and [row["label"] for row in rows] == ["red"] * 29 + [None]

    put("20.jpg", tiny.as_jpeg(tiny.picture("blue", 500)))
    result, rows = scoring(source)
    assert result["partitions"]["reused"] == first["partitions"]["total"] - 1
    assert [row["key"] for row in rows if row["label"] == "blue"] == ["20.jpg"]


def test_a_folder_is_listed_once_for_all_the_names_that_lack_a_suffix(
    scoring, source, bucket, proxy, tmp_path
):
    (tmp_path / "list.csv").write_text(
        "path\n0.jpg\n1.jpg\n" + "".join(f"{number}\n" for number in range(2, 29))
    )
    assert scoring(source)[0]["scored"] == 29
    assert (
        sum(request.startswith(f"GET /{bucket}?") and "delimiter" in request for request in proxy.requests)
        == 1
    )


def test_the_submitter_looks_up_what_the_workers_cannot(scoring, source, put, monkeypatch, caplog):
    real = partition_worker._carried_out
    monkeypatch.setattr(
        partition_worker,
        "_carried_out",
        lambda errand, *rest: real(errand, *rest) if errand.prepared_as else partition_worker.Tally(),
    )
    assert scoring(source)[0]["scored"] == 29 and "cannot see" in caplog.text
    put("20.jpg", tiny.as_jpeg(tiny.picture("blue", 501)))
    assert [row["key"] for row in scoring(source)[1] if row["label"] == "blue"] == ["20.jpg"]
