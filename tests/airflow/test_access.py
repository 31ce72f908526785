"""Which rights give which models. The suites of deployments ask real auth managers and databases."""

import pytest

from imagepipeline_airflow import access
from imagepipeline_airflow.links import report_path


@pytest.fixture(autouse=True)
def _trained(monkeypatch):
    """Here a user is the set of their rights."""
    links = [("weekly", report_path("runs/Vögel/1")), ("form", report_path("runs/Vögel/2")), ("form", "")]
    links.append(("other", report_path("runs/pets/3")))
    monkeypatch.setattr(access, "xcoms", lambda *_, **__: links)
    monkeypatch.setattr(
        access, "is_authorized", lambda user, method, dag_id, _: bool({f"{method} {dag_id}", method} & user)
    )


def test_a_model_follows_the_dags_that_trained_it_and_one_without_any_takes_the_right_on_all():
    assert access.dags_that_trained("Vo\u0308gel") == {"weekly", "form"}
    models = ["Vögel", "by-hand", "pets"]
    assert access.readable({"GET form"}, models) == ["Vögel"]
    assert access.readable({"GET"}, models) == models
    assert [model for model in models if access.may_trigger({"GET", "POST other"}, model)] == ["pets"]
    assert access.may_trigger({"POST"}, "by-hand")
