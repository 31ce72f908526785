"""What the web server reads from Airflow's database."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow import models
from airflow.utils.session import create_session
from sqlalchemy import and_, select

from imagepipeline_airflow.compat import due_date, xcom_table

_TASK_KEY = ("dag_id", "run_id", "task_id", "map_index")


@dataclass(frozen=True)
class Task:
    task_id: str
    map_index: int
    state: str | None
    operator: str
    xcom: Any
    """Its value under the key that was asked for, if it has one."""


@dataclass(frozen=True)
class DagRun:
    dag_id: str
    run_id: str
    state: str
    due: datetime
    tasks: Sequence[Task]


def dag_runs(dag_id: str, key: str, most: int, **columns: str) -> list[DagRun]:
    """Returns the DAG's newest runs that have these values in their columns, and their XComs of this key."""
    run, task, xcom = models.DagRun, models.TaskInstance, xcom_table()
    runs = select(run.run_id, run.state, due_date(run)).filter_by(dag_id=dag_id, **columns)
    same_task = (getattr(xcom, name) == getattr(task, name) for name in _TASK_KEY)
    tasks = select(task.run_id, xcom.value, task.task_id, task.map_index, task.state, task.operator)
    tasks = tasks.select_from(task).outerjoin(xcom, and_(xcom.key == key, *same_task))
    with create_session() as session:
        newest = session.execute(runs.order_by(due_date(run).desc(), run.id.desc()).limit(most)).all()
        tasks_of: dict[str, list[Task]] = {each.run_id: [] for each in newest}
        for row in session.execute(tasks.where(task.dag_id == dag_id, task.run_id.in_(list(tasks_of)))):
            found = Task(row.task_id, row.map_index, row.state, row.operator, _decoded(row.value))
            tasks_of[row.run_id].append(found)
    return [DagRun(dag_id, run_id, state, due, tasks_of[run_id]) for run_id, state, due in newest]


def xcoms(key: str, **columns: str) -> list[tuple[str, Any]]:
    """Returns the DAG and the value of each XCom that has this key, and these values in its columns."""
    xcom = xcom_table()
    query = select(xcom.dag_id, xcom.value).filter_by(key=key, **columns)
    with create_session() as session:
        return [(dag_id, _decoded(value)) for dag_id, value in session.execute(query)]


def _decoded(value: Any) -> Any:
    """Some of Airflow's writers encode a value once more than its column does."""
    with suppress(TypeError, ValueError):
        return json.loads(value)
    return value
