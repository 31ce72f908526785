"""The end of a DAG that trains: promote, and after it a task for each verdict, of which one runs."""

from typing import Any, get_args

from imagepipeline.artifacts.history import Verdict
from imagepipeline_airflow import outcomes
from imagepipeline_airflow.assets import PROMOTIONS, model_asset
from imagepipeline_airflow.compat import AirflowSkipException, BaseOperator, Context, SkipMixin
from imagepipeline_airflow.links import OutcomeLink, report_path
from imagepipeline_airflow.operators import Result, StageOperator, result_of

VERDICTS: tuple[str, ...] = get_args(Verdict.model_fields["outcome"].annotation)


class PromoteOperator(StageOperator, SkipMixin):
    """Succeeds whatever the verdict is. Only a promotion updates the model's asset."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.outlets = [PROMOTIONS, *self.outlets]

    def perform(self, context: Context) -> Result:
        result, name = self.run_stage(context, "promote"), result_of("ingest", context)["name"]
        outcomes.of_verdict(name, result, report_path(result["run"])).push(context)
        if result["verdict"]["promoted"]:
            event = {"model": name, "version": result["version"], "report": result["report"]}
            context["outlet_events"][PROMOTIONS].add(model_asset(name), extra=event)
        return result

    def execute(self, context: Context) -> Result:
        result = super().execute(context)
        context["ti"].xcom_push("return_value", result)  # On Airflow 3, skipping ends the task there.
        untrue = set(VERDICTS) - {result["verdict"]["outcome"]}
        self.skip_all_except(context["ti"], self.downstream_task_ids - untrue)
        return result


class VerdictOperator(BaseOperator):
    """Succeeds if its id is the run's verdict, so that the grid shows which it was."""

    ui_color = "#e3f2e6"
    operator_extra_links = (OutcomeLink(),)

    def execute(self, context: Context) -> None:
        # Promote skips the others, but not if it was marked as a success or they are cleared later.
        result = context["ti"].xcom_pull(task_ids="promote", map_indexes=None)
        if result is None or result["verdict"]["outcome"] != self.task_id:
            raise AirflowSkipException(f"The run's verdict is not {self.task_id}.")
        for line in (*result["verdict"]["reasons"], f"The report is {result['report']}"):
            self.log.info("%s", line)
