"""The DAGs that a person starts from a form.

Each builder takes `stage_args`, and passes its other keyword arguments on to `DAG`.
"""

from pathlib import Path
from typing import Any

from imagepipeline_airflow.chain import stages_dag
from imagepipeline_airflow.compat import DAG
from imagepipeline_airflow.forms import AddClassesForm, CommonsForm, SourceForm
from imagepipeline_airflow.params import number


def training_dag(jobs: Path, **arguments: Any) -> DAG:
    """Trains on a folder, a manifest, or a job file in the folder `jobs`."""
    defaults: dict[str, Any] = {
        "dag_id": "imagepipeline_train",
        "description": "Train on a folder, a manifest or a job file, and promote the model if it is good.",
    }
    return stages_dag(SourceForm(jobs.absolute()), **(defaults | arguments))


def cross_validation_dag(jobs: Path, **arguments: Any) -> DAG:
    """The training DAG, with a mapped task for each fold."""
    defaults: dict[str, Any] = {
        "dag_id": "imagepipeline_cross_validate",
        "description": "Train and promote a model, with the mean and spread of k folds in its report.",
    }
    fields = number("folds", "Each fold trains a fresh model.", 5, minimum=2)
    return stages_dag(SourceForm(jobs.absolute()), folds=True, fields=fields, **(defaults | arguments))


def commons_dag(**arguments: Any) -> DAG:
    """Trains on the Commons categories that are typed into its form."""
    defaults: dict[str, Any] = {
        "dag_id": "imagepipeline_commons",
        "description": "Train a model on Wikimedia Commons categories, with no file to edit.",
    }
    return stages_dag(CommonsForm(), **(defaults | arguments))


def add_classes_dag(**arguments: Any) -> DAG:
    """Adds Commons categories to a model as classes. Once promoted, they stay in its later runs."""
    defaults: dict[str, Any] = {
        "dag_id": "imagepipeline_add_classes",
        "description": "Add Commons categories to a model as new classes, at the cost of the new pictures.",
        "max_active_runs": 1,  # So that a second addition starts from the version that the first one made.
    }
    return stages_dag(AddClassesForm(), **(defaults | arguments))
