"""The plugin's pages on Airflow 2, whose web server cannot mount `pages`."""

from collections.abc import Callable
from typing import Any

from flask import Blueprint, Response, redirect, request, url_for

from imagepipeline_airflow.access import require_reader
from imagepipeline_airflow.compat import auth_manager
from imagepipeline_airflow.links import URL_PREFIX
from imagepipeline_airflow.replies import PROBLEMS, Reply, problem
from imagepipeline_airflow.reports import serve_report
from imagepipeline_data.storage import Store

blueprint = Blueprint("imagepipeline", __name__, url_prefix=URL_PREFIX)


@blueprint.get("/models/<name>/reports/<run_id>")
@blueprint.get("/models/<name>/reports/<run_id>/<path:part>")
def report(name: str, run_id: str, part: str = "") -> Any:
    def serve(user: Any) -> Reply:
        require_reader(user, name)
        return serve_report(Store.at(), name, run_id, part, [("Airflow", url_for("Airflow.index"))])

    return _once_logged_in(serve)


def _once_logged_in(serve: Callable[[Any], Reply]) -> Any:
    manager = auth_manager()
    if not manager.is_logged_in():
        return redirect(manager.get_url_login(next_url=request.url))
    try:
        reply = serve(manager.get_user())
    except PROBLEMS as error:
        reply = problem(error)
    return Response(reply.body, reply.status, dict(reply.headers))
