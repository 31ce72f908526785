"""ImagePipeline's DAGs for Apache Airflow.

The names here are the public API. Everything below is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from imagepipeline_airflow.assets import model_asset
    from imagepipeline_airflow.jobs import check_jobs, jobs_folder, scheduled_dags
    from imagepipeline_airflow.manual import add_classes_dag, commons_dag, cross_validation_dag, training_dag
    from imagepipeline_airflow.scoring import scoring_dag

__all__ = [
    "add_classes_dag",
    "check_jobs",
    "commons_dag",
    "cross_validation_dag",
    "jobs_folder",
    "model_asset",
    "scheduled_dags",
    "scoring_dag",
    "training_dag",
]


def __getattr__(name: str) -> Any:
    # Airflow reads its settings when it is imported, so `once` and `up` must get to choose them first.
    if name in __all__:
        for module in ("assets", "jobs", "manual", "scoring"):
            if found := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
