"""The jobs folder: a DAG for each job that has a schedule."""

import json
import os
import re
import unicodedata
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from croniter import CroniterError, croniter

from imagepipeline.spec import load_job
from imagepipeline_airflow.chain import START, stages_dag
from imagepipeline_airflow.compat import DAG, Context, Variable, cron_line, timetable
from imagepipeline_airflow.forms import JobFileForm, Params, Request
from imagepipeline_airflow.operators import AlertOperator, is_backfill, result_of
from imagepipeline_airflow.outcomes import Outcome
from imagepipeline_data.errors import UserError
from imagepipeline_data.keys import key_of
from imagepipeline_data.limits import MAX_JOB_BYTES
from imagepipeline_data.text import text_from


@dataclass(frozen=True)
class _Outline:
    """What a job's DAG is made from."""

    name: str
    schedule: str
    folds: bool
    alert_after: int | None


@dataclass(frozen=True)
class _OutlinedForm(JobFileForm):
    """Each run records its DAG's outline, so that the DAG outlasts a mistake that is saved in the file.

    A variable is the one place that the DAG processor and every worker can read.
    """

    outline: _Outline

    def read(self, params: Params) -> Request:
        Variable.set(
            _variable_of(self.file),
            json.dumps(asdict(self.outline)),
            description=f"Keeps the DAG of {self.file.name} in place while that file has a mistake.",
        )
        return super().read(params)


class VerdictAlertOperator(AlertOperator):
    """One rejection is a normal outcome. Several in a row need a look, and so do held-back pictures."""

    def __init__(self, *, after: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.after = after

    def alarm(self, context: Context) -> Outcome | None:
        result, name = result_of("promote", context), result_of("ingest", context)["name"]
        count, held_back = result["rejections_in_a_row"], result.get("held_back")
        self.log.info("Rejections in a row: %d. This task fails at %d.", count, self.after)
        if is_backfill(context) or not (held_back or count >= self.after):
            return None
        if count >= self.after:
            headline, tally = f'"{name}" is going stale.', f"Rejections in a row: {count}."
        else:
            headline, tally = f'"{name}" has new pictures to check.', f"Held back: {held_back:,}."
        text = "\n".join([tally, *result["verdict"]["reasons"], f"The last report is {result['report']}"])
        return Outcome(headline, text)


def jobs_folder(dag_file: str) -> Path:
    """`IMAGEPIPELINE_JOBS`, or else the folder `jobs` beside this DAG file."""
    folder = os.environ.get("IMAGEPIPELINE_JOBS") or Path(dag_file).with_name("jobs")
    return Path(os.path.normpath(Path(folder).expanduser().absolute()))


def scheduled_dags(jobs: Path, **arguments: Any) -> list[DAG]:
    """A DAG for each job file in `jobs` that has a schedule. Arguments but `stage_args` go to `DAG`.

    A broken file raises no error, which would take every DAG of the calling file with it. `check_jobs`, in a
    DAG file of its own, reports it. If it has run before, it keeps its DAG, so that a run under way can end.
    """
    scheduled, problems = _read(jobs.absolute())
    for file in problems:
        if recorded := Variable.get(_variable_of(file), None):
            outline = _Outline(**json.loads(recorded))
            if all(other.name != outline.name for other in scheduled.values()):
                scheduled[file] = outline
    return [_job_dag(file, outline, arguments) for file, outline in scheduled.items()]


def check_jobs(jobs: Path) -> None:
    """Raises an error that lists the broken job files, which Airflow shows among its import errors."""
    _, problems = _read(jobs.absolute())
    if problems:
        listed = "\n\n".join(f"{file}\n{problem}" for file, problem in problems.items())
        raise UserError(f"These job files need fixing:\n\n{listed}")


def _read(jobs: Path) -> tuple[dict[Path, _Outline], dict[Path, str]]:
    scheduled: dict[Path, _Outline] = {}
    problems: dict[Path, str] = {}
    # YAML comes first, so that a JSON copy of a job does not take its DAG.
    for file in sorted(jobs.glob("[!.]*"), key=lambda file: (file.suffix.lower() == ".json", file)):
        try:
            if _is_job(file) and (job := load_job(str(file))).schedule:
                outline = _Outline(job.name, job.schedule, bool(job.train.folds), job.promote.alert_after)
                _check_schedule(outline, scheduled)
                scheduled[file] = outline
        except Exception as error:  # noqa: BLE001 (whatever is wrong with one file, the others must run)
            problems[file] = str(error) if isinstance(error, UserError) else repr(error)
    return scheduled, problems


def _is_job(file: Path) -> bool:
    """Jobs keep other JSON beside them, such as a model.json or a manifest."""
    if file.suffix.lower() != ".json":
        return file.suffix.lower() in (".yaml", ".yml")
    if not file.is_file() or file.stat().st_size > MAX_JOB_BYTES:
        return False
    text = text_from(file.read_bytes()).content
    try:
        document = json.loads(text)
    except ValueError:
        return '"schedule"' in text
    return isinstance(document, dict) and bool(document.keys() & {"source", "schedule"})


def _check_schedule(job: _Outline, others: dict[Path, _Outline]) -> None:
    for file, other in others.items():
        if other.name == job.name:
            raise UserError(f'name: {file.name} already retrains "{job.name}". Give each job its own name.')
    try:
        if expression := cron_line(DAG("trial", schedule=job.schedule, start_date=START, max_active_runs=1)):
            croniter(expression).get_next()  # Airflow's own check lets the 31st of February through.
    except CroniterError:
        raise UserError(
            f'schedule: "{job.schedule}" is not a schedule. Give a cron line such as "0 3 * * 1", '
            "or @hourly, @daily, @weekly, @monthly, @quarterly or @yearly."
        ) from None


def _variable_of(file: Path) -> str:
    """Leaves out the rest of the path, which may differ between hosts.

    A key must be short and in ASCII. Names that had to be changed for that are kept apart by their hash.
    """
    name = unicodedata.normalize("NFC", f"{file.parent.name}_{file.name}")
    plain = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII)[:200]
    return f"imagepipeline_{plain}" + ("" if plain == name else f"_{key_of(ascii(name))[:8]}")


def _job_dag(file: Path, job: _Outline, arguments: dict[str, Any]) -> DAG:
    defaults: dict[str, Any] = {
        "description": f"Retrain {job.name} as {file.name} says, and promote it if it passes the gate.",
        "start_date": START,
        "max_active_runs": 1,
    }
    dag = stages_dag(
        _OutlinedForm(file, job),
        folds=job.folds,
        dag_id=f"imagepipeline_retrain_{job.name}",
        schedule=timetable(job.schedule),
        **(defaults | arguments),
    )
    if job.alert_after:
        dag.get_task("promote") >> VerdictAlertOperator(task_id="alert", after=job.alert_after, dag=dag)
    return dag
