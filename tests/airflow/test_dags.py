import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowSkipException

from imagepipeline.spec import load_job
from imagepipeline.stages import STAGES
from imagepipeline_airflow import check_jobs, model_asset, scheduled_dags, scoring_dag, training_dag
from imagepipeline_airflow.home import private_environment, shipped_dags
from imagepipeline_airflow.jobs import _variable_of
from imagepipeline_airflow.verdicts import VERDICTS
from imagepipeline_data.errors import UserError

PARSE = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization

bag = DagBag(sys.argv[1])
for dag in bag.dags.values():
    DagSerialization.to_dict(dag)
found = {"dags": sorted(bag.dags), "errors": list(bag.import_errors.values()), "modules": list(sys.modules)}
print(json.dumps(found))
"""


def write_job(file, **settings):
    file.write_text(json.dumps({"source": {"folder": "photos"}, "schedule": "@weekly"} | settings))


def order(dag):
    return [task.task_id for task in dag.topological_sort() if task.task_id not in VERDICTS]


def test_parsing_finds_every_dag_beside_a_broken_job_and_imports_nothing_heavy(tmp_path):
    write_job(tmp_path / "pets.yaml")
    write_job(tmp_path / "broken.yaml", shedule="@daily")
    environment = private_environment(tmp_path / "home") | {"IMAGEPIPELINE_JOBS": str(tmp_path)}
    parsed = subprocess.run(
        [sys.executable, "-c", PARSE, shipped_dags()], env=environment, capture_output=True, text=True
    )
    assert parsed.returncode == 0, parsed.stderr
    found = json.loads(parsed.stdout.splitlines()[-1])
    names = ("add_classes", "commons", "cross_validate", "retrain_pets", "score", "train")
    assert found["dags"] == [f"imagepipeline_{name}" for name in names]
    (error,) = found["errors"]
    assert "broken.yaml" in error
    assert 'Did you mean "schedule"?' in error
    assert not {"tensorflow", "keras", "apache_beam", "tf_yarn", "sklearn", "scipy"} & set(found["modules"])


def test_the_training_dag_is_the_stages_and_the_verdicts_with_described_params(tmp_path):
    dag = training_dag(tmp_path)
    assert order(dag) == list(STAGES)
    assert dag.get_task("promote").downstream_task_ids == {"promoted", "rejected", "unchanged", "outdated"}
    assert all(task.retries and not task.template_fields for task in dag.tasks)
    assert all(dag.params.get_param(name).description for name in dag.params)


def test_a_builders_arguments_reach_the_dag_and_its_tasks(tmp_path):
    dag = training_dag(tmp_path, dag_id="mine", default_args={"python": "/opt/ml/bin/python", "retries": 5})
    assert dag.dag_id == "mine"
    assert {(task.python, task.retries) for task in map(dag.get_task, STAGES)} == {("/opt/ml/bin/python", 5)}


def test_a_stages_arguments_reach_its_task_alone_and_trains_reach_the_folds(tmp_path):
    gpu = {"queue": "gpu", "pool": "cards", "executor_config": {"a": 1}, "python": "/opt/cuda/bin/python"}
    stage_args = {"train": gpu, "evaluate": gpu, "score": gpu, "fold": {"pool": "folds"}}
    write_job(tmp_path / "pets.yaml", train={"folds": 3})
    (dag,) = scheduled_dags(tmp_path, stage_args=stage_args, default_args={"queue": "cpu"})
    assert {task.task_id: task.pool for task in dag.tasks if task.queue != "cpu"} == {
        "train": "cards",
        "fold": "folds",
        "evaluate": "cards",
    }
    assert dag.get_task("fold").partial_kwargs["python"] == gpu["python"]
    assert scoring_dag(tmp_path, stage_args=stage_args).get_task("score").executor_config == {"a": 1}
    for wrong, message in (({"trian": gpu}, 'Did you mean "train"'), ({"train": "gpu"}, "give train a dict")):
        with pytest.raises(UserError, match=message):
            training_dag(tmp_path, stage_args=wrong)


def test_a_verdicts_task_skips_itself_unless_promote_gave_that_verdict(tmp_path):
    task = training_dag(tmp_path).get_task("promoted")
    for result in (None, {"verdict": {"outcome": "rejected"}}):
        with pytest.raises(AirflowSkipException):
            task.execute({"ti": SimpleNamespace(xcom_pull=lambda result=result, **_: result)})


def test_each_job_file_has_a_short_ascii_variable_of_its_own(tmp_path):
    names = ("Möwen.yaml", "Mäwen.yaml", "цапли.yaml", "чайки.yaml", "a b.yaml", "a-b.yaml", "x" * 250)
    keys = {_variable_of(tmp_path / name) for name in names}
    assert len(keys) == len(names)
    assert all(key.isascii() and len(key) <= 250 for key in keys)
    assert _variable_of(tmp_path / "jobs/waders.yaml") == "imagepipeline_jobs_waders.yaml"


def test_a_jobs_dag_has_fold_and_alert_tasks_only_where_the_job_has_a_use_for_them(tmp_path):
    write_job(tmp_path / "a.yaml", promote={"alert_after": None})
    write_job(tmp_path / "b.yml", name="цапли", train={"folds": 3})
    write_job(tmp_path / "by-hand.yaml", schedule=None)
    (tmp_path / "model.json").write_text("{}")
    plain, folded = scheduled_dags(tmp_path)
    assert order(plain) == list(STAGES)
    assert folded.dag_id == "imagepipeline_retrain_цапли"
    assert order(folded) == [*STAGES[:4], "list_folds", "fold", *STAGES[4:], "alert"]
    assert check_jobs(tmp_path) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"source: [", "not valid YAML"),
        (b"\xff\x00\x81", "other.yaml"),
        (b"- a list", "other.yaml"),
        (b"{source: {folder: x}, schedule: weekly}", '"weekly" is not a schedule'),
        (b"{source: {folder: x}, schedule: '0 0 31 2 *'}", "is not a schedule"),
        (b"{source: {folder: x}, schedule: '@daily', name: good}", 'good.yaml already retrains "good"'),
    ],
)
def test_a_broken_job_file_is_reported_and_hides_no_other(tmp_path, text, message):
    write_job(tmp_path / "good.yaml")
    (tmp_path / "other.yaml").write_bytes(text)
    assert [dag.dag_id for dag in scheduled_dags(tmp_path)] == ["imagepipeline_retrain_good"]
    with pytest.raises(UserError, match=message):
        check_jobs(tmp_path)


def test_a_json_job_gets_its_dag_or_its_error_and_other_json_gets_neither(tmp_path):
    write_job(tmp_path / "pets.json")
    (tmp_path / "model.json").write_text('{"config": {"schedule": "cosine"}}')
    (tmp_path / "rows.json").write_text('[{"path": "a.jpg", "label": "cat", "source": "camera"}]')
    assert [dag.dag_id for dag in scheduled_dags(tmp_path)] == ["imagepipeline_retrain_pets"]
    assert check_jobs(tmp_path) is None
    (tmp_path / "cut.json").write_text('{"schedule": "@daily", "source": {')
    with pytest.raises(UserError, match=r"cut\.json"):
        check_jobs(tmp_path)


def test_an_assets_uri_is_ascii_and_that_of_an_ascii_name_is_the_name():
    assert model_asset("Vögel").uri == "imagepipeline/models/V%C3%B6gel"
    assert model_asset("A_b-1.2").uri == "imagepipeline/models/A_b-1.2"


def test_the_example_job_is_inert_until_it_is_copied_and_given_a_contact(tmp_path):
    example = shipped_dags() / "jobs/waders.yaml.example"
    (tmp_path / example.name).write_text(example.read_text())
    assert scheduled_dags(tmp_path) == []
    (tmp_path / "waders.yaml").write_text(example.read_text().replace("contact:", "contact: me@example.org"))
    assert load_job(str(tmp_path / "waders.yaml")).schedule == "@weekly"


def test_a_scoring_dag_that_follows_a_model_needs_all_that_a_form_would_give(tmp_path):
    dag = scoring_dag(tmp_path, model="pets", source="uploads", out="scores.csv")
    assert dag.schedule == [model_asset("pets")]
    with pytest.raises(UserError, match="model, source and out together"):
        scoring_dag(tmp_path, model="pets")
