"""Everything that differs between Airflow 3.3 and Airflow 2.11."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

import airflow

AIRFLOW_3 = not airflow.__version__.startswith("2.")

if TYPE_CHECKING or AIRFLOW_3:
    from airflow.sdk import DAG, Asset, AssetAlias, BaseOperator, BaseOperatorLink, Context, Param, Variable
    from airflow.sdk import chain as in_order
    from airflow.sdk import conf as _settings
    from airflow.sdk.bases.skipmixin import SkipMixin
    from airflow.sdk.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowRescheduleException,
        AirflowSkipException,
    )
else:
    from airflow.configuration import conf as _settings
    from airflow.datasets import Dataset as Asset
    from airflow.datasets import DatasetAlias as AssetAlias
    from airflow.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowRescheduleException,
        AirflowSkipException,
    )
    from airflow.models import DAG, BaseOperator, BaseOperatorLink, Param, Variable
    from airflow.models.baseoperator import chain as in_order
    from airflow.models.skipmixin import SkipMixin
    from airflow.utils.context import Context

__all__ = [
    "DAG",
    "AirflowException",
    "AirflowFailException",
    "AirflowRescheduleException",
    "AirflowSkipException",
    "Asset",
    "AssetAlias",
    "BaseOperator",
    "BaseOperatorLink",
    "Context",
    "Param",
    "SkipMixin",
    "Variable",
    "in_order",
]

DOUBLING = 2 if AIRFLOW_3 else True
"""The value of `retry_exponential_backoff` that doubles each wait."""


def base_path() -> str:
    """Returns the prefix below which Airflow is served, if any."""
    url = _settings.get("api" if AIRFLOW_3 else "webserver", "base_url", fallback="") or ""
    return urlsplit(url).path.rstrip("/")


def run_path(dag_id: str, run_id: str, task: Any = None) -> str:
    """Returns the path of Airflow's page of a run, or of the log of one of its tasks."""
    dag, is_mapped = f"{base_path()}/dags/{quote(dag_id)}", task and task.map_index >= 0
    if AIRFLOW_3:
        below = f"/tasks/{quote(task.task_id)}" if task else ""
        return f"{dag}/runs/{quote(run_id, safe='')}{below}{f'/mapped/{task.map_index}' if is_mapped else ''}"
    query = {"dag_run_id": run_id} | ({"task_id": task.task_id, "tab": "logs"} if task else {})
    return f"{dag}/grid?{urlencode(query | ({'map_index': task.map_index} if is_mapped else {}))}"


def timetable(schedule: str) -> Any:
    """Returns a DAG's `schedule`. Airflow 2 would date each run one period before it is due."""
    if AIRFLOW_3 or schedule in ("@once", "@continuous"):
        return schedule
    from airflow.timetables.trigger import CronTriggerTimetable

    return CronTriggerTimetable(schedule, timezone="UTC")


def cron_line(dag: DAG) -> str | None:
    return getattr(dag.timetable, "expression" if AIRFLOW_3 else "_expression", None)


def due_date(dag_run: Any) -> Any:
    """Takes a run, or the table of runs for its column."""
    return dag_run.run_after if AIRFLOW_3 else dag_run.data_interval_end


def optional_section(title: str) -> str:
    """Airflow 2.11 makes a CSS selector from a section's title, and cannot open one that has brackets."""
    return f"{title} (optional)" if AIRFLOW_3 else f"{title} - optional"


def number_as_text(kinds: Sequence[str], examples: Sequence[str]) -> dict[str, Any]:
    """Returns the schema of a param that takes these types, and that the form shows as a line of text.

    Airflow 3.3's widget for a number reads 1e-4 as 14. Its widget for several types, which examples turn
    off, rewrites a number while it is typed. Airflow 2.11's sends 0,001 as null, if `type` includes a number.
    """
    types = {"type": ["string", *kinds]}
    return {"examples": list(examples)} | (types if AIRFLOW_3 else {"allOf": [types]})


def optional_choice(choices: Sequence[str], nothing: str) -> dict[str, Any]:
    """Returns the schema of a param that is one of these, or null, which Airflow 2.11's menu cannot send."""
    allowed = {"enum": [None, *choices]}
    if AIRFLOW_3:
        return allowed | {"values_display": {"null": nothing}}
    return {"examples": list(choices), "allOf": [allowed]}


def link_of(operator: Any, key: str, ti_key: Any) -> str:
    """Returns the address that a task has shown under this key.

    Airflow 3 asks the task as it ends, and stores the answer. On Airflow 2 the web server asks.
    """
    if AIRFLOW_3:
        return getattr(operator, "urls", {}).get(key, "")
    from airflow.models.xcom import XCom

    return XCom.get_value(key=key, ti_key=ti_key) or ""


def xcom_table() -> Any:
    from airflow.models import xcom

    return getattr(xcom, "XComModel" if AIRFLOW_3 else "BaseXCom")


def auth_manager() -> Any:
    if AIRFLOW_3:
        from airflow.api_fastapi.app import get_auth_manager
    else:
        from airflow.www.extensions.init_auth_manager import get_auth_manager  # type: ignore[no-redef]
    return get_auth_manager()


def is_authorized(user: Any, method: str, dag_id: str, runs: bool = False) -> bool:
    """Says whether the user may apply this HTTP method to a DAG, or to its `runs`."""
    if TYPE_CHECKING or AIRFLOW_3:
        from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
        from airflow.models import DagModel

        details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    else:
        from airflow.auth.managers.models.resource_details import DagAccessEntity, DagDetails

        details = DagDetails(id=dag_id)
    entity = DagAccessEntity.RUN if runs else None
    return auth_manager().is_authorized_dag(method=method, access_entity=entity, details=details, user=user)
