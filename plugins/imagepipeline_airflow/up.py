"""`imagepipeline up`: Airflow for one person, on loopback, with our DAGs and plugin."""

import fcntl
import json
import os
import secrets
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import httpx
import psutil
import typer

from imagepipeline.cli.options import StoreOption
from imagepipeline_airflow.home import loopback, private_environment, shipped_dags
from imagepipeline_airflow.process import stop_group
from imagepipeline_airflow.program import run_program
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage import Store

USER = "admin"

# Each group starts once the one before is healthy, and they stop in reverse. A task that cannot reach the
# API server, as it starts or ends, loses a retry.
# `airflow standalone` will not do, because its log servers listen on every interface.
_GROUPS = (
    ("api-server", "dag-processor", "triggerer --skip-serve-logs"),
    ("scheduler --skip-serve-logs",),
)
_STOP_SECONDS = 20.0
_SQLITE_FILES = {
    "config/airflow_local_settings.py": (
        "from imagepipeline_airflow.sqlite import wait_for_locks\n\nwait_for_locks()\n"
    ),
    "plugins/imagepipeline_sqlite.py": "from imagepipeline_airflow.plugin import SqlitePlugin\n",
}


def up(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port of the UI.")] = 8080,
    jobs: Annotated[
        Path | None,
        typer.Option(
            envvar="IMAGEPIPELINE_JOBS",
            exists=True,
            file_okay=False,
            help="The jobs folder. Default: dags/jobs if there is one, or else jobs in the home.",
        ),
    ] = None,
    dags: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A folder of your own DAG files.")
    ] = None,
    home: Annotated[
        Path, typer.Option(file_okay=False, help="Where Airflow keeps its database, settings and logs.")
    ] = Path("~/.imagepipeline-airflow"),
    store: StoreOption = None,
) -> None:
    """Start Airflow with our DAGs and plugin, on loopback. Ctrl-C stops it."""
    home, store = home.expanduser().absolute(), Store.at(store).root.uri
    url = f"http://{loopback()}:{port}"
    environment = _environment(home, url, port, dags)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        stack.enter_context(_claimed(home))
        _check_port(port)
        jobs = (jobs or _default_jobs(home)).absolute()
        environment |= {"IMAGEPIPELINE_JOBS": str(jobs), "IMAGEPIPELINE_STORE": store}
        password = _password(home)
        print("Starting Airflow.", flush=True)
        _prepare_database(home, environment)
        running: dict[str, subprocess.Popen[str]] = {}
        started = ExitStack()
        stack.callback(_stop, started, home)
        for group in _GROUPS:
            for name, *rest in map(str.split, group):
                running[name] = started.enter_context(_airflow(home, environment, name, *rest))
            while not _are_healthy(url, running):
                _watch(running, home)
        facts = {"User": USER, "Password": password, "Jobs": jobs, "Store": store, "Logs": home / "logs"}
        lines = "".join(f"  {title:<10}{value}\n" for title, value in facts.items())
        print(f"\nAirflow is ready. Log in at {url}\n\n{lines}\nCtrl-C stops it.", flush=True)
        while True:
            _watch(running, home)


def _environment(home: Path, url: str, port: int, dags: Path | None) -> dict[str, str]:
    folders = {"imagepipeline": shipped_dags()} | ({"own": dags.absolute()} if dags else {})
    bundles = [
        {
            "name": name,
            "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle",
            "kwargs": {"path": str(folder), "refresh_interval": 30},
        }
        for name, folder in folders.items()
    ]
    return private_environment(
        home,
        api__host=loopback(),
        api__port=str(port),
        api__base_url=url,
        api__instance_name="ImagePipeline",
        core__parallelism="4",  # The executor starts a process for each slot, and a stage takes every core.
        core__simple_auth_manager_users=f"{USER}:admin",
        core__simple_auth_manager_passwords_file=str(home / "passwords.json"),
        dag_processor__dag_bundle_config_list=json.dumps(bundles),
        # The defaults are too short for a machine that is also training.
        core__dagbag_import_timeout="240",
        dag_processor__dag_file_processor_timeout="300",
        workers__execution_api_timeout="60",
    )


def _default_jobs(home: Path) -> Path:
    if Path("dags/jobs").is_dir():
        return Path("dags/jobs")
    (home / "jobs").mkdir(exist_ok=True)
    return home / "jobs"


@contextmanager
def _claimed(home: Path) -> Iterator[None]:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / "logs").mkdir(exist_ok=True)
        lock = (home / "up.lock").open("w")
    except OSError as error:
        raise UserError(f"Cannot write to {home}: {error.strerror}. Give another --home.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Airflow is already up in {home}. Stop it, or give another --home.") from None
        yield


def _check_port(port: int) -> None:
    try:
        socket.create_server((loopback(), port)).close()
    except OSError as error:
        raise UserError(
            f"Cannot use port {port}: {os.strerror(error.errno or 0)}. Give another --port."
        ) from None


def _password(home: Path) -> str:
    file = home / "passwords.json"
    if not file.exists() or not file.stat().st_size:
        file.touch(mode=0o600)
        file.write_text(json.dumps({USER: secrets.token_urlsafe(12)}))
    return json.loads(file.read_text())[USER]


def _prepare_database(home: Path, environment: dict[str, str]) -> None:
    """The first command also writes airflow.cfg, with the secrets that the components must share."""
    for name, text in _SQLITE_FILES.items():
        if not (file := home / name).exists():
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)
    done = home / f"migrated-{version('apache-airflow-core')}"
    if all(file.exists() for file in (done, home / "airflow.db", home / "airflow.cfg")):
        return
    with _airflow(home, environment, "db", "migrate") as migration:
        if migration.wait():
            raise _failure(home, "db")
    with closing(sqlite3.connect(home / "airflow.db")) as database:
        database.execute("PRAGMA journal_mode=WAL")  # Or one component's reading blocks another's writing.
    done.touch()


@contextmanager
def _airflow(
    home: Path, environment: dict[str, str], name: str, *rest: str
) -> Iterator[subprocess.Popen[str]]:
    with (home / f"logs/{name}.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "airflow", name, *rest],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            text=True,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        # Tasks and stages have process groups of their own.
        descendants = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        stop_group(process, _STOP_SECONDS)
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        process.wait()


def _are_healthy(url: str, names: Iterable[str]) -> bool:
    try:
        health = httpx.get(f"{url}/api/v2/monitor/health", trust_env=False).raise_for_status().json()
    except httpx.HTTPError:
        return False
    parts = (name.replace("-", "_") for name in names if name != "api-server")
    return all(health[part]["status"] == "healthy" for part in parts)


def _watch(running: dict[str, subprocess.Popen[str]], home: Path) -> None:
    time.sleep(0.5)
    for name, process in running.items():
        if process.poll() is not None:
            raise _failure(home, name)


def _failure(home: Path, name: str) -> RetriableError:
    log = home / f"logs/{name}.log"
    tail = "\n".join(log.read_text(errors="replace").splitlines()[-20:])
    return RetriableError(f"`airflow {name}` has stopped. {log} ends with:\n{tail}")


def _stop(components: ExitStack, home: Path) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # A second Ctrl-C would leave processes behind.
    with suppress(OSError):  # The terminal may be gone.
        print("\nStopping Airflow. Tasks that are running will resume when it is next up.", flush=True)
    began = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}"
    components.close()
    # Our tasks put themselves off when they are stopped. One that was still starting could not, and has
    # died instead. Airflow would count that as a try.
    with closing(sqlite3.connect(home / "airflow.db", timeout=60)) as database, database:
        database.execute(
            "UPDATE task_instance SET state = 'up_for_reschedule' "
            "WHERE state IN ('queued', 'running') OR (state = 'failed' AND end_date > ?)",
            [began],
        )


if __name__ == "__main__":
    run_program(up, "imagepipeline up")
