"""The committed code, installed as users install it and run far from the checkout."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import tiny

ROOT = Path(__file__).parents[3]
UV = Path(sys.executable).with_name("uv")


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed(folder, requirement):
    """A new environment with its own copy of our packages. It borrows the dependencies from this one."""
    call(UV, "venv", "--python", sys.executable, folder)
    call(UV, "pip", "install", "--python", folder, "--no-deps", requirement)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    where = call(
        folder / "bin/python", "-c", "import imagepipeline; print(imagepipeline.__file__)", cwd=folder
    )
    assert where.startswith(str(packages))
    return folder / "bin"


def from_wheel(folder):
    call("git", "clone", ROOT, folder / "clone")
    call(UV, "build", "--out-dir", folder / "dist", folder / "clone")
    return installed(folder / "environment", *(folder / "dist").glob("*.whl"))


def from_git_url(folder):
    return installed(folder / "environment", f"imagepipeline @ git+{ROOT.as_uri()}")


def contents(programs):
    (packages,) = programs.parent.glob("lib/*/site-packages")
    # These name the place that was installed from, or to.
    local = {"RECORD", "direct_url.json", "uv_cache.json", "uv_build.json"}
    return {
        file.relative_to(packages): file.read_bytes()
        for file in packages.glob("imagepipeline*/**/*")
        if file.is_file() and file.suffix != ".pyc" and file.name not in local
    }


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return from_wheel(tmp_path_factory.mktemp("wheel"))


def test_a_wheel_runs_the_command_and_the_dag(programs, tmp_path, monkeypatch):
    job = tiny.write_job(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("IMAGEPIPELINE_STORE", str(tmp_path / "store"))

    result = json.loads(call(programs / "imagepipeline", "run", job, "--json"))
    assert result["version"] == 1
    assert result["report"] in call(programs / "python", "-m", "imagepipeline_airflow.once", job)


def test_a_git_url_installs_the_same_files_as_the_wheel(programs, tmp_path):
    from_git = from_git_url(tmp_path)
    assert Path("imagepipeline_airflow/dags/imagepipeline_train.py") in contents(from_git)
    assert contents(from_git) == contents(programs)
    assert "promote" in call(from_git / "imagepipeline", "--help")
