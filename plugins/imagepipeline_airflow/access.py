"""Who may see a model, and who may change it. Both follow from the rights on the DAGs that trained it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from imagepipeline.artifacts.registry import Registry
from imagepipeline_airflow.compat import is_authorized
from imagepipeline_airflow.database import xcoms
from imagepipeline_airflow.links import ReportLink, model_of_report
from imagepipeline_airflow.replies import Refusal
from imagepipeline_data.storage import Store

_EVERY_DAG = "(every DAG)"
"""No DAG can have this id, so only a right on all DAGs covers it."""


def dags_that_trained(model: str) -> set[str]:
    """Returns the DAGs with a run that took this model as far as promote, and that Airflow still has."""
    return _trainers().get(Registry(Store.at(), model).name, set())


def may_trigger(user: Any, model: str) -> bool:
    """Says whether the user may start a DAG that trained this model."""
    return _on_any(dags_that_trained(model), user, "POST", runs=True)


def readable(user: Any, models: Iterable[str]) -> list[str]:
    """Returns those of the models that the user may see."""
    trainers = _trainers()
    return [model for model in models if _on_any(trainers.get(model, ()), user, "GET")]


def require_reader(user: Any, model: str) -> None:
    if not _on_any(dags_that_trained(model), user, "GET"):
        raise Refusal(
            403,
            "A model's pages show its training pictures, so they need the right to read a DAG that "
            "trained it. Ask your Airflow's administrator for it.",
        )


def require_reader_of_runs(user: Any, dag_id: str) -> None:
    if not is_authorized(user, "GET", dag_id, runs=True):
        raise Refusal(
            403, "This page needs the right to read this DAG's runs. Ask your Airflow's administrator."
        )


def _on_any(dag_ids: Iterable[str], user: Any, method: str, runs: bool = False) -> bool:
    """A model that no DAG is known to have trained, as one from the command line, takes the right on all."""
    return any(is_authorized(user, method, dag_id, runs) for dag_id in sorted(dag_ids) or [_EVERY_DAG])


def _trainers() -> Mapping[str, set[str]]:
    """Reads the Report links, which are short and stay in the database under any XCom backend."""
    trainers = defaultdict(set)
    for dag_id, link in xcoms(ReportLink().xcom_key, task_id="promote"):
        if model := model_of_report(str(link)):
            trainers[model].add(dag_id)
    return trainers
