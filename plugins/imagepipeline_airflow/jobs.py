"""The jobs folder: a DAG for each job that has a schedule."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException
from croniter import CroniterError, croniter

from imagepipeline.spec import Job, load_job
from imagepipeline_airflow.chain import stages_dag
from imagepipeline_airflow.forms import JobFileForm
from imagepipeline_airflow.operators import is_backfill, result_of
from imagepipeline_data.errors import UserError

_START = datetime(2000, 1, 1, tzinfo=UTC)
"""Before any date worth a backfill. With a start date, unpausing a DAG runs it at once."""


class AlertOperator(BaseOperator):
    """One rejection is a normal outcome. Several in a row mean that the model is going stale."""

    ui_color = "#fdecd2"

    def __init__(self, *, after: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.after = after

    def execute(self, context: Context) -> None:
        result = result_of("promote", context)
        count = result["rejections_in_a_row"]
        if count >= self.after and not is_backfill(context):
            raise AirflowFailException(
                f'"{result_of("ingest", context)["name"]}" is going stale. Rejections in a row: {count}. '
                f"{' '.join(result['verdict']['reasons'])} The last report is {result['report']}"
            )
        self.log.info("Rejections in a row: %d. This task fails at %d.", count, self.after)


def jobs_folder(dag_file: str) -> Path:
    """`IMAGEPIPELINE_JOBS`, or else the folder `jobs` beside this DAG file."""
    folder = os.environ.get("IMAGEPIPELINE_JOBS") or Path(dag_file).with_name("jobs")
    return Path(os.path.normpath(Path(folder).expanduser().absolute()))


def scheduled_dags(jobs: Path, **arguments: Any) -> list[DAG]:
    """A DAG for each job file in `jobs` that has a schedule. Keyword arguments go to `DAG`.

    A broken file is passed over, because an error would take every DAG of the calling file with it.
    `check_jobs`, in a DAG file of its own, reports it.
    """
    scheduled, _ = _read(jobs.absolute())
    return [_job_dag(file, job, arguments) for file, job in scheduled.items()]


def check_jobs(jobs: Path) -> None:
    """Raises an error that lists the broken job files, which Airflow shows among its import errors."""
    _, problems = _read(jobs.absolute())
    if problems:
        listed = "\n\n".join(f"{file}\n{problem}" for file, problem in problems.items())
        raise UserError(f"These job files have no DAG until they are fixed:\n\n{listed}")


def _read(jobs: Path) -> tuple[dict[Path, Job], dict[Path, str]]:
    scheduled: dict[Path, Job] = {}
    problems: dict[Path, str] = {}
    # Not *.json, which is a job to the command line, since jobs keep their model.json beside them.
    files = (file for file in jobs.glob("[!.]*") if file.suffix.lower() in (".yaml", ".yml"))
    for file in sorted(files):
        try:
            job = load_job(str(file))
            if job.schedule:
                _check_schedule(job, scheduled)
                scheduled[file] = job
        except Exception as error:  # noqa: BLE001 (whatever is wrong with one file, the others must run)
            problems[file] = str(error) if isinstance(error, UserError) else repr(error)
    return scheduled, problems


def _check_schedule(job: Job, others: dict[Path, Job]) -> None:
    for file, other in others.items():
        if other.name == job.name:
            raise UserError(f'name: {file.name} already retrains "{job.name}". Give each job its own name.')
    try:
        timetable = DAG("trial", schedule=job.schedule, start_date=_START, max_active_runs=1).timetable
        if expression := getattr(timetable, "expression", None):
            croniter(expression).get_next()  # Airflow's own check lets the 31st of February through.
    except CroniterError:
        raise UserError(
            f'schedule: "{job.schedule}" is not a schedule. Give a cron line such as "0 3 * * 1", '
            "or @hourly, @daily, @weekly, @monthly, @quarterly or @yearly."
        ) from None


def _job_dag(file: Path, job: Job, arguments: dict[str, Any]) -> DAG:
    defaults: dict[str, Any] = {
        "description": f"Retrain {job.name} as {file.name} says, and promote it if it passes the gate.",
        "start_date": _START,
        "max_active_runs": 1,
    }
    dag = stages_dag(
        JobFileForm(file),
        folds=bool(job.train.folds),
        dag_id=f"imagepipeline_retrain_{job.name}",
        schedule=job.schedule,
        **(defaults | arguments),
    )
    if job.promote.alert_after:
        dag.get_task("promote") >> AlertOperator(task_id="alert", after=job.promote.alert_after, dag=dag)
    return dag
