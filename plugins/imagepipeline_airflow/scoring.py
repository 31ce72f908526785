"""The DAG that runs a version over a whole source."""

from pathlib import Path
from typing import Any

from imagepipeline.artifacts.registry import Registry
from imagepipeline_airflow import outcomes
from imagepipeline_airflow.assets import model_asset
from imagepipeline_airflow.chain import START, new_dag
from imagepipeline_airflow.compat import DAG, Context, Param, optional_section
from imagepipeline_airflow.forms import located, restrictions
from imagepipeline_airflow.operators import AlertOperator, CommandOperator, Result, checked_params, result_of
from imagepipeline_airflow.params import number, number_in, overrides_from, required, running_params
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Store


class ScoreOperator(CommandOperator):
    def __init__(self, *, jobs: Path, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.jobs = jobs

    def perform(self, context: Context) -> Result:
        params = checked_params(context)
        version = Registry(Store.at(), params["model"].strip()).version(number_in(params, "version"))
        source = located(params["source"], self.jobs)
        out = params["out"].strip().replace("{version}", str(version.number))
        if not out.lower().endswith((".parquet", ".csv")):
            raise UserError(f'out: "{out}" must end in .parquet or .csv.')
        out = located(out, self.jobs)
        overrides = [*overrides_from(params), *restrictions(source, self.jobs)]
        options = [f"--set={override}" for override in overrides]
        options += [f"--version={version.number}", f"--out={out}"]
        result = self.call(context, "score", version.name, source, *options) | {"out": out}
        outcomes.of_scores(result).push(context)
        return result


class DriftAlertOperator(AlertOperator):
    """The scores are written by now, whether or not the pictures have drifted."""

    def alarm(self, context: Context) -> outcomes.Outcome | None:
        result = result_of("score", context)
        return outcomes.of_scores(result) if result.get("drift") else None


def scoring_dag(
    jobs: Path,
    *,
    model: str | None = None,
    source: str | None = None,
    out: str | None = None,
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
    params = _fields()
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
        ScoreOperator(task_id="score", jobs=jobs.absolute()) >> DriftAlertOperator(task_id="alert")
    return dag


def _fields() -> dict[str, Param]:
    return {
        "model": required("Model", "A model in the registry."),
        "source": required(
            "Source", "A folder, a manifest, or a job file in the jobs folder. It needs no labels."
        ),
        "out": required(
            "Output file", "Ends in .parquet or .csv. {version} stands for the version's number."
        ),
        **number("version", "The default is the current version.", minimum=1),
        **running_params(optional_section("Running")),
    }
