"""What the web server reads from Airflow's database."""

import json
from contextlib import suppress
from typing import Any

from airflow.utils.session import create_session
from sqlalchemy import select

from imagepipeline_airflow.compat import xcom_table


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
