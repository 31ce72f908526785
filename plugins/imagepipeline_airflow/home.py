"""The settings of a private Airflow: on SQLite, in a folder of its own, and untouched by any other."""

import importlib.util
import os
from importlib.metadata import version
from pathlib import Path

from imagepipeline_data.errors import UserError

DAG_FILES = "imagepipeline_airflow.dags"


def shipped_dags() -> Path:
    """The folder of our DAG files, in a checkout or an installed wheel."""
    return Path(str(importlib.import_module(DAG_FILES).__file__)).parent


def private_environment(home: Path, **settings: str) -> dict[str, str]:
    """This process's environment for an Airflow in `home`. `settings` are named `section__key`."""
    if importlib.util.find_spec("airflow") is None:
        raise UserError("Airflow is not installed. Install ImagePipeline with its `airflow` or `all` extra.")
    if (installed := version("apache-airflow")).startswith("2."):
        raise UserError(
            f"This needs Airflow 3, and {installed} is installed. Put the DAG files into your own Airflow, "
            "or install ImagePipeline with its `all` extra in another environment."
        )
    settings = {
        "core__load_examples": "False",
        "core__executor": "LocalExecutor",
        "core__hostname_callable": f"{__name__}.loopback",
        "database__sql_alchemy_conn": f"sqlite:///{home / 'airflow.db'}",
        "logging__colored_console_log": "False",
        **settings,
    }
    # The user's own Airflow settings could point at a database that matters.
    kept = {
        key: value for key, value in os.environ.items() if not key.startswith(("AIRFLOW__", "AIRFLOW_CONFIG"))
    }
    return (
        kept
        | {"AIRFLOW_HOME": str(home)}
        | {f"AIRFLOW__{key.upper()}": value for key, value in settings.items()}
    )


def loopback() -> str:
    """This host's name, to Airflow. Its default asks DNS, and then looks for tasks' logs at that address."""
    return "127.0.0.1"
