"""The six stages as a DAG. Every DAG that trains is this one, behind a form of its own."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from imagepipeline.stages import STAGES
from imagepipeline_airflow.compat import DAG, DOUBLING, BaseOperator, Context, Param, in_order
from imagepipeline_airflow.forms import Form
from imagepipeline_airflow.operators import (
    EvaluateOperator,
    FoldOperator,
    IngestOperator,
    StageOperator,
    result_of,
)
from imagepipeline_airflow.params import training_params
from imagepipeline_airflow.verdicts import VERDICTS, PromoteOperator, VerdictOperator
from imagepipeline_data.errors import UserError, did_you_mean

StageArgs = Mapping[str, Mapping[str, Any]]
"""Airflow's arguments for some stages' tasks, as in `{"train": {"queue": "gpu"}}`."""

_STAGES = (*STAGES, "fold", "score")
_TASK_DEFAULTS = {"retries": 2, "retry_delay": timedelta(minutes=1), "retry_exponential_backoff": DOUBLING}
START = datetime(2000, 1, 1, tzinfo=UTC)
"""Before any date worth a backfill. With a start date, unpausing a DAG runs it at once."""


class ListFoldsOperator(BaseOperator):
    """Airflow maps a task only over what another task returns."""

    def execute(self, context: Context) -> list[int]:
        return list(range(result_of("ingest", context)["folds"]))


def new_dag(params: Mapping[str, Param], **arguments: Any) -> DAG:
    """Makes a DAG with our defaults. `arguments` are those of `DAG`."""
    defaults: dict[str, Any] = {
        "schedule": None,
        "catchup": False,
        "tags": ["imagepipeline"],
        # A DAG that only a person starts has no use for a pause. The others follow Airflow's setting.
        "is_paused_upon_creation": None if arguments.get("schedule") else False,
    }
    default_args = _TASK_DEFAULTS | arguments.pop("default_args", {})
    return DAG(params=dict(params), default_args=default_args, **(defaults | arguments))


def arguments_by_stage(stage_args: StageArgs | None) -> dict[str, dict[str, Any]]:
    """Returns the operator's arguments for each stage's task. A fold's are train's, unless given."""
    given = dict(stage_args or {})
    for stage, arguments in given.items():
        if stage not in _STAGES:
            raise UserError(f'stage_args: there is no stage "{stage}". {did_you_mean(stage, _STAGES)}')
        if not isinstance(arguments, Mapping):
            raise UserError(f'stage_args: give {stage} a dict, as in {{"{stage}": {{"queue": "gpu"}}}}.')
    given["fold"] = {**given.get("train", {}), **given.get("fold", {})}
    return {stage: {**given.get(stage, {}), "task_id": stage} for stage in _STAGES}


def stages_dag(
    form: Form,
    *,
    folds: bool = False,
    fields: Mapping[str, Param] | None = None,
    stage_args: StageArgs | None = None,
    **arguments: Any,
) -> DAG:
    of = arguments_by_stage(stage_args)
    with new_dag({**form.fields(), **(fields or {}), **training_params()}, **arguments) as dag:
        tasks: list[Any] = [IngestOperator(form=form, **of["ingest"])]
        tasks += [StageOperator(**of[stage]) for stage in ("preprocess", "export", "train")]
        if folds:
            # After train, the folds find every feature in the cache. Beside it, each would compute them.
            listed = ListFoldsOperator(task_id="list_folds")
            # Of `default_args`, a mapped task gets only those that every operator has.
            fold = FoldOperator.partial(**{"python": dag.default_args.get("python")} | of["fold"])
            tasks += [listed, fold.expand(fold=listed.output)]
        # A job may have lost its folds since the DAG was parsed, and a map over nothing is skipped.
        rule = {"trigger_rule": "none_failed" if folds else "all_success"}
        tasks += [EvaluateOperator(**rule | of["evaluate"]), PromoteOperator(**of["promote"])]
        in_order(*tasks, [VerdictOperator(task_id=verdict) for verdict in VERDICTS])
    return dag
