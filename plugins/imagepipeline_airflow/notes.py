"""A listener that writes a run's outcome into its note, which Airflow shows at the top of the run's page.

A task on Airflow 3 cannot write a note, so the scheduler does, in the transaction that ends the run.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow.listeners import hookimpl
from sqlalchemy import select
from sqlalchemy.orm import object_session

from imagepipeline_airflow.compat import in_session, xcom_table
from imagepipeline_airflow.outcomes import XCOM_KEY, Outcome

log = logging.getLogger(__name__)

_LONGEST_NOTE = 1000  # PostgreSQL refuses a longer one, and that would stop the scheduler.
_MARK = "<!--imagepipeline-->"
_OURS = re.compile(rf"^.*{_MARK}\s*", re.MULTILINE)
_CODE_OR_MARKUP = re.compile(r"(?<!`)(`[^`]+`)(?!`)|[\\`*_\[\]<>&~]")


class NoteWriter:
    @hookimpl
    def on_dag_run_running(self, dag_run: Any) -> None:
        """A run that was cleared has no outcome yet."""
        with _sparing_the_scheduler():
            dag_run = in_session(dag_run)
            if _MARK in (dag_run.note or ""):
                for noted in (dag_run, *dag_run.get_task_instances(session=object_session(dag_run))):
                    if _MARK in (noted.note or ""):
                        noted.note = _OURS.sub("", noted.note)

    @hookimpl
    def on_dag_run_success(self, dag_run: Any) -> None:
        _write_outcome(dag_run, "success")

    @hookimpl
    def on_dag_run_failed(self, dag_run: Any) -> None:
        _write_outcome(dag_run, "failed")


def with_outcome(note: str | None, outcome: Outcome) -> str:
    """Returns the note with this outcome above what people wrote, shortened to the room that they left."""
    theirs = _OURS.sub("", note or "")
    words = outcome.text.split()
    link = f" [Report]({outcome.report})" if outcome.report else ""
    for count in range(len(words), -1, -1):
        text = " ".join(words[:count] + ["…"] * (count < len(words)))
        # Airflow 3.3 shows a note's first line, and cuts it at the right edge unless it is a list's item.
        ours = f"- **{_escaped(outcome.headline)}** {_escaped(text)}{link} {_MARK}"
        if len(whole := f"{ours}\n\n{theirs}" if theirs else ours) <= _LONGEST_NOTE:
            return whole
    return theirs


def _write_outcome(dag_run: Any, state: str) -> None:
    """The outcome is that of the last task which ended as the run did, and left one."""
    with _sparing_the_scheduler():
        dag_run = in_session(dag_run)
        session: Any = object_session(dag_run)
        xcom = xcom_table()
        tellers = session.execute(
            select(xcom.task_id, xcom.map_index)
            .where(xcom.dag_id == dag_run.dag_id, xcom.run_id == dag_run.run_id, xcom.key == XCOM_KEY)
            .order_by(xcom.timestamp.desc())
        )
        for task_id, index in tellers.all():
            task = dag_run.get_task_instance(task_id, map_index=index, session=session)
            if task and task.state == state:
                outcome = Outcome(**task.xcom_pull(task_id, key=XCOM_KEY, map_indexes=index, session=session))
                for noted in (dag_run, task):
                    noted.note = with_outcome(noted.note, outcome)
                return


def _escaped(text: str) -> str:
    return _CODE_OR_MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", text)


@contextmanager
def _sparing_the_scheduler() -> Iterator[None]:
    """On Airflow 2.11 an error in a listener ends the scheduler, for everybody's DAGs."""
    try:
        yield
    except Exception:
        log.exception("Could not write a run's outcome into its note")
