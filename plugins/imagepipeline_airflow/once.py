"""`make run`: the real training DAG, once, on an Airflow that lasts as long as this process."""

import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import IO, Annotated, Any

import typer
from rich.console import Console

from imagepipeline.cli.options import StoreOption
from imagepipeline.cli.run import show
from imagepipeline.spec import load_job
from imagepipeline.spec.load import JOB_SUFFIXES
from imagepipeline_airflow import digits
from imagepipeline_airflow.home import private_environment, shipped_dags
from imagepipeline_airflow.program import run_program
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage import Location, Store

_DAG_FILE = "imagepipeline_train.py"


class _Watcher:
    """Tells the user how the tasks go, and keeps what they return."""

    def __init__(self, terminal: IO[str]) -> None:
        self.terminal = terminal
        self.console = Console(file=terminal, markup=False, highlight=False, soft_wrap=True)
        self.result: dict[str, Any] = {}
        self.sums: dict[str, Counter[str]] = {"work": Counter(), "seconds": Counter()}
        self.failure: BaseException | None = None
        self._started = time.monotonic()

    def watch(self, task: Any) -> None:
        # Somebody is watching, and running the command again resumes. So a failure is shown at once.
        settings = {
            "retries": 0,
            "on_execute_callback": [self._starting],
            "on_success_callback": [self._succeeded],
            "on_failure_callback": [self._failed],
        }
        for name, value in settings.items():
            setattr(task, name, value)

    def _starting(self, context: Any) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Airflow's would end only this task.
        context["task"].terminal = self.terminal
        self._started = time.monotonic()

    def _succeeded(self, context: Any) -> None:
        ti = context["ti"]
        result = ti.xcom_pull(task_ids=ti.task_id, map_indexes=ti.map_index if ti.is_mapped else None)
        if isinstance(result, dict):
            self.result |= result
            for name, total in self.sums.items():
                total.update(result[name])
            self.console.print(
                f"Task {ti.task_id} succeeded in {time.monotonic() - self._started:.0f} s.\n", style="green"
            )

    def _failed(self, context: Any) -> None:
        self.failure = self.failure or context["exception"]
        self.console.print(f"Task {context['ti'].task_id} failed.", style="red")


def once(
    job: Annotated[
        str | None,
        typer.Argument(
            metavar="[JOB]", help="A job file, a folder of class folders or a manifest. Default: an example."
        ),
    ] = None,
    store: StoreOption = None,
) -> None:
    """Run the training DAG once on an embedded Airflow."""
    watcher, target = _Watcher(sys.stderr), Store.at(store)
    os.environ["IMAGEPIPELINE_STORE"] = target.root.uri
    if job is None:
        watcher.console.print(
            "Training on scikit-learn's handwritten digits. `make run JOB=path` takes your pictures."
        )
        conf = {"source": digits.digits_folder(target).uri, "backbone": digits.BACKBONE, "size": digits.SIZE}
    else:
        conf = _conf_for(job)
    with tempfile.TemporaryDirectory(prefix="imagepipeline-airflow-") as home:
        _run_dag(Path(home), conf, watcher)
    show(watcher.result | watcher.sums, as_json=False)


def _conf_for(job: str) -> dict[str, Any]:
    folds = load_job(job).train.folds  # A mistake in it should not have to wait for Airflow to start.
    location = Location.parse(job)
    if location.is_local:
        os.environ["IMAGEPIPELINE_JOBS"] = location.parent.path  # A trigger may name only job files there.
    elif location.name.lower().endswith(JOB_SUFFIXES):
        raise UserError(f"Airflow reads job files from the local disk. Copy {location} there.")
    return {"source": location.uri} | ({"folds": folds} if folds else {})


def _run_dag(home: Path, conf: dict[str, Any], watcher: _Watcher) -> None:
    dag_id = "imagepipeline_cross_validate" if "folds" in conf else "imagepipeline_train"
    # Airflow parses every file of a folder, and a job's neighbours are none of this run's business.
    (home / "dags").mkdir()
    shutil.copy(shipped_dags() / _DAG_FILE, home / "dags")
    environment = private_environment(home)
    os.environ.clear()
    os.environ.update(environment)
    watcher.console.print(f"Starting Airflow for the DAG {dag_id}.\n", style="bold")
    with (home / "airflow.log").open("w+") as log, redirect_stdout(log), redirect_stderr(log):
        from airflow.dag_processing.dagbag import DagBag
        from airflow.sdk.exceptions import AirflowFailException
        from airflow.utils.db import initdb

        from imagepipeline_airflow.operators import CommandFailed, CommandRefused

        initdb()
        bag = DagBag(home / "dags")
        if bag.import_errors:
            raise RuntimeError("\n".join(bag.import_errors.values()))
        for task in bag.dags[dag_id].tasks:
            watcher.watch(task)
        if bag.dags[dag_id].test(logical_date=None, run_conf=conf).state == "success":
            return
        if isinstance(watcher.failure, CommandRefused):
            raise typer.Exit(2)  # The stage has given its own message on the terminal.
        if isinstance(watcher.failure, AirflowFailException):
            raise UserError(str(watcher.failure))
        if isinstance(watcher.failure, CommandFailed):
            raise RetriableError(f"{watcher.failure} Running this again resumes from what is stored.")
        log.seek(0)
        raise watcher.failure or RetriableError(f"Airflow could not run the DAG. Its log:\n{log.read()}")


if __name__ == "__main__":
    run_program(once, "python -m imagepipeline_airflow.once")
