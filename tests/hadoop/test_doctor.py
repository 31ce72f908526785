import json
import socket

import pytest
from typer.testing import CliRunner

from imagepipeline.cli import app
from imagepipeline.doctor import examine
from imagepipeline.spec import parse_job
from tests.support import tiny


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)

    def doctor(*arguments, store=tmp_path / "store"):
        """What failed, by check."""
        result = CliRunner().invoke(app, ["doctor", *map(str, arguments), "--store", str(store), "--json"])
        answer = json.loads(result.stdout)
        assert result.exit_code == (0 if answer["ready"] else 2)
        return {each["check"]: each["detail"] for each in answer["checks"] if not each["ok"]}

    return doctor


def test_a_local_job_is_ready_and_the_store_stays_empty(doctor, tmp_path):
    assert doctor(tiny.write_photos(tmp_path / "photos", numbers=[0])) == {}
    assert not [file for file in (tmp_path / "store").rglob("*") if file.is_file()]


def test_every_problem_is_listed_at_once(doctor, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    job = tmp_path / "job.yaml"
    job.write_text("{source: {folder: photos}, model: {backbone: resnet81}, cluster: {launcher: mpi}}")
    failed = doctor(job, store=job / "store")
    assert list(failed) == ["store", "source", "model", "registry", "launcher"]
    assert "resnet18" in failed["model"]
    assert "mpirun is not on PATH" in failed["launcher"]


def test_a_proxy_must_answer_and_spare_this_host(doctor, monkeypatch):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://me:secret@127.0.0.1:{proxy.getsockname()[1]}")
        assert "takes no connection" in (detail := doctor()["proxy"])
        assert "secret" not in detail
        proxy.listen()
        assert "no_proxy" in doctor()["proxy"]
        monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
        assert doctor() == {}


def test_a_host_without_hadoop_is_told_what_yarn_needs(doctor, tmp_path):
    settings = f"cluster={{launcher: yarn, hadoop: {{home: {tmp_path}, java_home: {tmp_path}}}}}"
    failed = doctor("--set", settings)
    assert "has no bin/java" in failed["java"]
    assert "`yarn` command is not in" in failed["hadoop"]


def test_a_proxy_variable_that_would_stop_downloads_is_a_warning(doctor, monkeypatch, store):
    monkeypatch.setenv("no_proxy", "localhost,fd00::/8")
    [found] = [each for each in examine(parse_job({"source": {"synthetic": True}}), store) if each.warning]
    assert "no_proxy" in found.detail and doctor() == {}
