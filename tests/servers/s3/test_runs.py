"""Whole runs with the store in a bucket."""

import json
import sys

import pytest

import imagepipeline
from imagepipeline.artifacts.registry import Registry
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.private import KEY_VARIABLE
from tests.support import s3, stores, tiny
from tests.support.damage import command
from tests.support.serving import serving
from tests.support.training import SOLVED

SECRET = "params.token=hunter2"


@pytest.fixture(scope="module")
def job(seaweed, tmp_path_factory):
    """Beside it lies a local store with a first version, whose secret only a mode protects."""
    job = tiny.write_job(tmp_path_factory.mktemp("job"), preprocess=tiny.ONE_WORKER, **SOLVED)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(KEY_VARIABLE)
        imagepipeline.run(job, [SECRET], store=job.parent / "store")
    return job


def readable_secrets(root):
    return [path for path, _ in root.walk() if b"hunter2" in (root / path).read_bytes()]


def verified(root, *options):
    ended = command("verify", *options, "--store", root, "--json")
    return ended.code, [each["file"] for each in json.loads(ended.stdout)["problems"]]


def test_a_store_goes_to_a_bucket_is_retrained_and_served_there_and_comes_back(job, proxy, tmp_path):
    root = stores.copy(job.parent / "store", s3.new_prefix())
    stores.copy(job.parent / "store/secrets/tiny", root / f"damaged/1-{'0' * 32}")
    code, named = verified(root)
    assert (code, len(named), {*named}) == (1, 3, {(root / path).uri for path in readable_secrets(root)})
    assert verified(root, "--repair")[0] == 0

    with serving(tmp_path, "tiny", "--store", root, "--poll-seconds=0.5", python=sys.executable) as server:
        server.wait_for("version", 1)
        tiny.write_photos(job.parent / "photos", numbers=range(80, 88))
        result = imagepipeline.run(job, [SECRET], store=root.uri)
        assert (result["version"], result["work"]["decoded"], result["work"]["embedded"]) == (2, 24, 24)
        server.wait_for("version", 2)
        assert server.predict(tiny.as_jpeg(tiny.picture("red", 999)))["predictions"][0]["label"] == "red"
    assert readable_secrets(root) == []
    assert [path for path, _ in root.walk() if "claim" in path or path.startswith("attempts/")] == []

    proxy.requests.clear()
    assert imagepipeline.run(job, [SECRET], store=root.uri)["verdict"]["outcome"] == "unchanged"
    assert len(proxy.requests) < 200

    back = stores.copy(root, tmp_path / "back")
    assert verified(back) == (0, [])
    assert Registry(Store(back), "tiny").version().job_with_secrets().params == {"token": "hunter2"}
    result = imagepipeline.run(job, [SECRET], store=back.uri)
    assert (result["verdict"]["outcome"], sum(result["work"].values())) == ("unchanged", 0)


def test_secrets_need_the_key(job, monkeypatch):
    root = Location.parse(s3.new_prefix())
    run = imagepipeline.run(job, [SECRET], store=root.uri, until="ingest")["run"]
    for key, words in {
        "another-key-altogether": "with another key",
        "": "has no key",
        "short": "at least 16",
    }.items():
        monkeypatch.setenv(KEY_VARIABLE, key)
        ended = command("stage", "preprocess", run)
        assert (ended.code, words in " ".join(ended.stderr.split())) == (2, True)

    monkeypatch.delenv(KEY_VARIABLE)
    empty = Location.parse(s3.new_prefix())
    with pytest.raises(UserError, match=rf"secrets \(params\).*{KEY_VARIABLE}"):
        imagepipeline.run(job, [SECRET], store=empty.uri)
    assert KEY_VARIABLE in command("doctor", job, "--set", SECRET, "--store", empty).stdout
    assert list(empty.walk()) == []
