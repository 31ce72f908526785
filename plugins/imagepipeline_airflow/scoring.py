"""The DAG that runs a version over a whole source."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from imagepipeline.artifacts.registry import Registry
from imagepipeline_airflow import outcomes
from imagepipeline_airflow.assets import model_asset
from imagepipeline_airflow.chain import START, StageArgs, arguments_by_stage, new_dag
from imagepipeline_airflow.compat import DAG, Context, Param, optional_section
from imagepipeline_airflow.forms import SourceForm, located, request_from, unquoted, where_paths_start
from imagepipeline_airflow.links import outcome_path
from imagepipeline_airflow.mistakes import Mistakes
from imagepipeline_airflow.operators import AlertOperator, CommandOperator, Result, checked_params, result_of
from imagepipeline_airflow.params import number, number_in, required, running_params
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Store


class ScoreOperator(CommandOperator):
    def __init__(self, *, jobs: Path, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.jobs = jobs

    def perform(self, context: Context) -> Result:
        mistakes = Mistakes()
        params = checked_params(context, mistakes)
        with mistakes.noted():
            version = Registry(Store.at(), params["model"].strip()).version(number_in(params, "version"))
        if not unquoted(params["out"]).lower().endswith((".parquet", ".csv")):
            mistakes.add(UserError(f'Output file: "{params["out"]}" must end in .parquet or .csv.'))
        request = request_from(SourceForm(self.jobs), params, mistakes)
        out = located(params["out"].replace("{version}", str(version.number)), self.jobs).uri
        options = [f"--set={override}" for override in request.overrides]
        options += [f"--version={version.number}", f"--out={out}"]
        result = self.call(context, "score", version.name, request.job, *options) | {"out": out}
        _outcome(result, context).push(context)
        return result


class DriftAlertOperator(AlertOperator):
    """The scores are written by now, whether or not the pictures have drifted."""

    def alarm(self, context: Context) -> outcomes.Outcome | None:
        result = result_of("score", context)
        return replace(_outcome(result, context), headline="Drift.") if result.get("drift") else None


def _outcome(result: Result, context: Context) -> outcomes.Outcome:
    return outcomes.of_scores(result, f"{outcome_path(context['ti'].dag_id, context['ti'].run_id)}/scores")


def scoring_dag(
    jobs: Path,
    *,
    model: str | None = None,
    source: str | None = None,
    out: str | None = None,
    stage_args: StageArgs | None = None,
    **arguments: Any,
) -> DAG:
    """Scores a source with a model in the registry. Other keyword arguments go to `DAG`.

    By itself, this is a DAG that is started by hand. Given `model`, `source` and `out`, it is one that each
    promotion of that model starts. Relative paths start at the folder `jobs`.
    """
    defaults: dict[str, Any] = {
        "dag_id": "imagepipeline_score",
        "description": "Score every picture of a source with a model, into a Parquet or CSV file.",
    }
    params = _fields(jobs.absolute())
    if model or source or out:
        if not (model and source and out):
            raise UserError("scoring_dag takes model, source and out together: a promotion fills in no form.")
        for field, value in {"model": model, "source": source, "out": out}.items():
            params[field] = Param(value, params[field].description, schema=params[field].schema)
        defaults |= {
            "dag_id": f"imagepipeline_score_{model}",
            "description": f"Score a source again after each promotion of {model}.",
            "schedule": [model_asset(model)],
            "start_date": START,
            "max_active_runs": 1,
        }
    with new_dag(params, **(defaults | arguments)) as dag:
        score = ScoreOperator(jobs=jobs.absolute(), **arguments_by_stage(stage_args)["score"])
        score >> DriftAlertOperator(task_id="alert")
    return dag


def _fields(jobs: Path) -> dict[str, Param]:
    return {
        "model": required("Model", "A model in the registry."),
        "source": required(
            "Source", f"A folder, a manifest, or a job file. It needs no labels. {where_paths_start(jobs)}"
        ),
        "out": required(
            "Output file",
            f"Ends in .parquet or .csv. {{version}} is the version's number. {where_paths_start(jobs)}",
        ),
        **number("version", "The default is the current version.", minimum=1),
        **running_params(optional_section("Running")),
    }
