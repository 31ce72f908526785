import json
from pathlib import Path

import pytest

from tests.support.release import TODAY


def names_of(release, home):
    environment = {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    done = release.python(Path(__file__).with_name("list_names.py"), release.tree / "dags", env=environment)
    assert done.returncode == 0, done.stderr
    return set(json.loads(done.stdout.splitlines()[-1]))


@pytest.fixture(scope="module")
def released(release, tmp_path_factory):
    return names_of(release, tmp_path_factory.mktemp("airflow"))


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return names_of(TODAY, tmp_path_factory.mktemp("airflow"))


def test_the_list_has_every_kind_of_name(released):
    assert released >= {
        "imagepipeline.run(overrides at 1)",
        "imagepipeline_airflow.scoring_dag(out)",
        "imagepipeline models rollback --reason",
        "job.source.commons.classes.*.depth",
        "job.cluster.launcher=slurm",
        "DAG imagepipeline_train param learning_rate",
        "GET /imagepipeline/models/{name}",
    }


def test_no_released_name_has_disappeared(released, today):
    assert {name for name in released - today if not name.startswith("required: ")} == set()


def test_nothing_released_requires_a_new_argument_or_key(released, today):
    def owner(name):
        return name.removeprefix("required: ").replace("(", " ").replace(".", " ").split()[:-1]

    old = [name.replace(".", " ").split() for name in released] + [["job"]]
    assert {
        name for name in today - released if name.startswith("required: ") and owner(name) in old
    } == set()
