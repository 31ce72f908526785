"""The plugin's pages on Airflow 2, whose web server cannot mount `pages`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from flask import Blueprint, Response, redirect, request, url_for

from imagepipeline_airflow.access import require_reader, require_reader_of_runs
from imagepipeline_airflow.compat import auth_manager
from imagepipeline_airflow.links import URL_PREFIX
from imagepipeline_airflow.replies import PROBLEMS, Reply, problem
from imagepipeline_airflow.reports import serve_report
from imagepipeline_airflow.run_pages import serve_run, serve_scoring_page
from imagepipeline_data.storage import Store

blueprint = Blueprint("imagepipeline", __name__, url_prefix=URL_PREFIX)


@blueprint.get("/models/<name>/reports/<run_id>")
@blueprint.get("/models/<name>/reports/<run_id>/<path:part>")
def report(name: str, run_id: str, part: str = "") -> Any:
    return _guarded(
        partial(require_reader, model=name),
        lambda: serve_report(Store.at(), name, run_id, part, [("Airflow", url_for("Airflow.index"))]),
    )


@blueprint.get("/dags/<dag_id>/runs/<run_id>")
def outcome(dag_id: str, run_id: str) -> Any:
    return _guarded(partial(require_reader_of_runs, dag_id=dag_id), lambda: serve_run(dag_id, run_id))


@blueprint.get("/dags/<dag_id>/runs/<run_id>/scores")
@blueprint.get("/dags/<dag_id>/runs/<run_id>/scores/<path:part>")
def scores(dag_id: str, run_id: str, part: str = "") -> Any:
    return _guarded(
        partial(require_reader_of_runs, dag_id=dag_id), lambda: serve_scoring_page(dag_id, run_id, part)
    )


def _guarded(check: Callable[[Any], None], serve: Callable[[], Reply]) -> Any:
    """Serves a user who has logged in, and for whom `check` raises nothing."""
    manager = auth_manager()
    if not manager.is_logged_in():
        return redirect(manager.get_url_login(next_url=request.url))
    try:
        check(manager.get_user())
        reply = serve()
    except PROBLEMS as error:
        reply = problem(error)
    return Response(reply.body, reply.status, dict(reply.headers))
