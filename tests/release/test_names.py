"""The names that each release's manual shows are still there."""

import json
import re
from pathlib import Path

import pytest

from tests.support.release import SOURCE_ROOTS, TODAY

REMOVED = set()
"""Each of these is in CHANGELOG.md, with what to do instead."""


def names_of(release, home):
    environment = {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    done = release.python(Path(__file__).with_name("list_names.py"), release.tree / "dags", env=environment)
    assert done.returncode == 0, done.stderr
    sources = (
        file.read_text() for root in SOURCE_ROOTS.values() for file in (release.tree / root).rglob("*.py")
    )
    variables = re.findall(r"IMAGEPIPELINE_[A-Z_]+", " ".join(sources))
    return {*json.loads(done.stdout.splitlines()[-1]), *variables}


def documented(names, release):
    """Keeps a name if the release's manual shows each of its words as code."""
    pages = "\n".join(
        file.read_text() for file in (release.tree / "README.md", *release.tree.glob("docs/**/*.md"))
    )
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", pages, re.DOTALL))
    words = {
        *re.findall(r"\w+", code),
        *re.findall(r"--[\w-]+", code),
        "DAG",
        "task",
        "param",
        "argument",
        "at",
    }

    return {name for name in names if words.issuperset(re.findall(r"--[\w-]+|[A-Za-z]\w*", name))}


@pytest.fixture(scope="module")
def released(release, tmp_path_factory):
    return names_of(release, tmp_path_factory.mktemp("airflow"))


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return names_of(TODAY, tmp_path_factory.mktemp("airflow"))


def test_the_list_has_every_kind_of_name_but_none_that_no_page_shows(released, release):
    shown = documented(released, release)
    assert "DAG imagepipeline_cross_validate task list_folds" in released - shown
    assert shown >= {
        "IMAGEPIPELINE_STORE",
        "imagepipeline.run(overrides at 1)",
        "imagepipeline_airflow.scoring_dag(out)",
        "imagepipeline models rollback --reason",
        "job.source.commons.classes.*.depth",
        "job.cluster.launcher=slurm",
        "DAG imagepipeline_train param learning_rate",
    }


def test_no_documented_name_has_disappeared(released, release, today):
    assert {name for name in documented(released - today, release) if "required: " not in name} <= REMOVED


def test_nothing_released_requires_a_new_argument_or_key(released, today):
    def owner(name):
        return name.removeprefix("required: ").replace("(", " ").replace(".", " ").split()[:-1]

    old = [name.replace(".", " ").split() for name in released] + [["job"]]
    assert {
        name for name in today - released if name.startswith("required: ") and owner(name) in old
    } == set()
