"""The workflow's parts add up to all that `.ci/run` does without one."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]
JOBS = YAML(typ="safe").load(ROOT / ".github/workflows/ci.yml")["jobs"]


@pytest.fixture
def checks(tmp_path):
    """Returns the checks that `.ci/run` would start. Its make only prints, and its dpkg lacks nothing."""
    for name, script in {"make": f'exec {shutil.which("make")} --dry-run "$@"', "dpkg": "true"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    def run(*part):
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        printed = subprocess.check_output([ROOT / ".ci/run", *part], env=environment, text=True)
        tools = ("bin/pytest", "bin/ruff", "bin/mypy", "bin/lint-imports")
        return [line for line in printed.splitlines() if any(tool in line for tool in tools)]

    return run


def test_each_check_is_in_exactly_one_part(checks):
    in_parts = [check for part in JOBS["part"]["strategy"]["matrix"]["part"] for check in checks(part)]
    assert sorted(in_parts) == sorted(checks())
    assert any("tests/servers/cluster" in check for check in in_parts)


def test_the_nightly_run_reaches_every_folder_of_server_tests(checks):
    started = " ".join(checks(JOBS["nightly"]["env"]["PART"]))
    folders = {file.parent.relative_to(ROOT) for file in ROOT.glob("tests/servers/*/test_*.py")}
    assert folders and [folder for folder in folders if f" {folder}" not in started] == []


def test_a_misspelt_part_fails(checks):
    with pytest.raises(subprocess.CalledProcessError):
        checks("hadop")
