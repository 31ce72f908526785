import hashlib
import json
import shutil
import zlib
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import imagepipeline
from imagepipeline_data.errors import RetriableError, UserError
from tests.support import tiny
from tests.support.sources import column, contents, listed, photo, write_files

NAMES = ["a/1 + 1%20.jpg", "a/crème.jpg", "b/x?y#z.jpg"]


def upload(client, folder, target):
    """As most tools do it, with no objects that stand for folders."""
    for file in folder.rglob("*.*"):
        with client.open_output_stream(f"{target}/{file.relative_to(folder)}", compression=None) as stream:
            stream.write(file.read_bytes())


def test_from_a_bucket_to_a_model_and_back(client, bucket, tmp_path, store):
    def command(*arguments):
        done = tiny.imagepipeline(*arguments, "--store", store.root, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    job, photos = tiny.write_job(tmp_path), f"s3://{bucket}/photos"
    upload(client, tmp_path / "photos", f"{bucket}/photos")
    assert command("run", job, "--set", f"source.folder={photos}")["version"] == 1
    assert command("run", job)["work"] == {"downloaded": 0, "decoded": 0, "embedded": 0}

    for _ in range(2):
        command("score", "tiny", photos, "--out", f"s3://{bucket}/scores/today.parquet")
    assert [info.base_name for info in client.get_file_info(fs.FileSelector(f"{bucket}/scores"))] == [
        "today.parquet"
    ]
    rows = pq.read_table(f"{bucket}/scores/today.parquet", filesystem=client).to_pylist()
    assert sum(row["key"].startswith(row["label"]) for row in rows) > 0.95 * 240

    command("models", "export", "tiny", f"s3://{bucket}/model")
    listed = client.get_file_info(fs.FileSelector(f"{bucket}/model", recursive=True))
    files = {
        each.path.removeprefix(f"{bucket}/model/"): client.open_input_file(each.path).read()
        for each in listed
        if each.is_file
    }
    written = json.loads(files.pop("version.json"))["stored_files"]
    assert {path: [len(data), zlib.crc32(data)] for path, data in files.items()} == written
    assert {"model.onnx", "model.keras", "saved_model/saved_model.pb"} <= files.keys()
    [answer] = imagepipeline.load(f"s3://{bucket}/model").predict([tmp_path / "photos/red/000.jpg"])
    assert answer["label"] == "red"


def test_every_kind_of_source_reads_as_on_a_disk(client, bucket, tmp_path, store):
    folder = write_files(tmp_path / "up/photos", NAMES).parent
    rows = [{"key": name, "label": name[0], "image": photo(number)} for number, name in enumerate(NAMES)]
    pq.write_table(pa.Table.from_pylist(rows), folder / "table.parquet")
    (folder / "photos/list.csv").write_text("path,label\n" + "".join(f"{name},{name[0]}\n" for name in NAMES))
    for kind in ("zip", "gztar"):
        shutil.make_archive(folder / "packed", kind, folder / "photos")
    upload(client, folder, bucket)

    kinds = {"photos": "folder", "packed.zip": "folder", "packed.tar.gz": "folder", "*.parquet": "table"}
    for path, kind in (kinds | {"photos/list.csv": "manifest"}).items():
        listing = listed(store, **{kind: f"s3://{bucket}/{path}"})
        assert contents(listing) == {row["key"]: row["image"] for row in rows}, path


@pytest.mark.parametrize("path", ["photos", "photos.tar"])
def test_a_picture_that_is_replaced_within_a_second_by_one_of_its_size_is_read_again(
    client, bucket, tmp_path, store, monkeypatch, path
):
    monkeypatch.setattr("imagepipeline_data.storage.s3.client._parse_time", lambda _: datetime(2026, 1, 1))
    monkeypatch.setenv("AWS_TESTS_CLIENT", bucket)  # Another environment gets a new client.
    (file := tmp_path / "up/photos/a/one.bmp").parent.mkdir(parents=True)
    for colour in ("red", "blue"):
        tiny.picture(colour, 0).save(file)
        shutil.make_archive(tmp_path / "up/photos", "tar", tmp_path / "up/photos")
        upload(client, tmp_path / "up", bucket)
        listing = listed(store, labelled=False, folder=f"s3://{bucket}/{path}")
        assert column(listing, "sha1") == {"a/one.bmp": hashlib.sha1(file.read_bytes()).hexdigest()}


def test_mistakes_are_named(client, bucket, store, monkeypatch):
    for missing in (f"s3://{bucket}/photos", "s3://no-such-bucket/photos"):
        with pytest.raises(UserError, match=missing):
            listed(store, folder=missing)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(UserError, match="Check the credentials"):
        listed(store, folder=f"s3://{bucket}/photos")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    with pytest.raises(RetriableError, match="AWS_ENDPOINT_URL"):
        listed(store, folder=f"s3://{bucket}/photos")
