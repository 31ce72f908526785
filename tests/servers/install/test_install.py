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


@pytest.mark.parametrize("install", [from_wheel, from_git_url])
def test_an_installation_runs_the_command_and_the_dag(install, tmp_path, monkeypatch):
    programs, job = install(tmp_path), tiny.write_job(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("IMAGEPIPELINE_STORE", str(tmp_path / "store"))

    result = json.loads(call(programs / "imagepipeline", "run", job, "--json"))
    assert result["version"] == 1
    assert result["report"] in call(programs / "python", "-m", "imagepipeline_airflow.once", job)
