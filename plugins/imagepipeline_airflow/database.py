"""What the web server reads from Airflow's database."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow import models
from airflow.utils.session import create_session
from sqlalchemy import select

from imagepipeline_airflow.compat import due_date, xcom_table


@dataclass(frozen=True)
class DagRun:
    dag_id: str
    run_id: str
    state: str
    due: datetime
    tasks: Sequence[Any]
    """Each has its `task_id`, `map_index`, `state` and `operator`."""


def dag_runs(dag_id: str, most: int, **columns: str) -> list[DagRun]:
    """Returns the DAG's newest runs that have these values in their columns, the newest first."""
    run, task = models.DagRun, models.TaskInstance
    runs = select(run.run_id, run.state, due_date(run)).filter_by(dag_id=dag_id, **columns)
    tasks = select(task.task_id, task.map_index, task.state, task.operator).filter_by(dag_id=dag_id)
    with create_session() as session:
        newest = session.execute(runs.order_by(due_date(run).desc(), run.id.desc()).limit(most)).all()
        return [
            DagRun(dag_id, run_id, state, due, session.execute(tasks.filter_by(run_id=run_id)).all())
            for run_id, state, due in newest
        ]


def xcoms(key: str, **columns: str) -> list[tuple[Any, Any]]:
    """Returns each XCom's row and value, for this key and these values of its other columns."""
    xcom = xcom_table()
    query = select(xcom.dag_id, xcom.task_id, xcom.map_index, xcom.value).filter_by(key=key, **columns)
    with create_session() as session:
        return [(row, _decoded(row.value)) for row in session.execute(query)]


def _decoded(value: Any) -> Any:
    """Some of Airflow's writers encode a value once more than its column does."""
    with suppress(TypeError, ValueError):
        return json.loads(value)
    return value
