"""The plugin's pages on Airflow 3: the models, their histories and reports, and the outcomes of runs."""

from collections.abc import Awaitable, Callable
from typing import Any

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import Depends, FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse

from imagepipeline.artifacts.registry import Registry, histories, model_names, published_by
from imagepipeline.artifacts.versions import Version
from imagepipeline.report.charts import history_chart
from imagepipeline_airflow.access import may_trigger, readable, require_reader, require_reader_of_runs
from imagepipeline_airflow.compat import auth_manager, is_authorized
from imagepipeline_airflow.links import page_path, report_path
from imagepipeline_airflow.replies import PROBLEMS, Refusal, Reply, page, problem
from imagepipeline_airflow.reports import serve_report
from imagepipeline_airflow.reviews import router
from imagepipeline_airflow.run_pages import serve_run, serve_runs, serve_scoring_page
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Store


def _check_access(request: Request, user: GetUserDep) -> None:
    """Guards every route. One with `{name}` or `{dag_id}` in its path needs the right to see that."""
    manager = auth_manager()
    # Most users may read every DAG. Asking for one by name is quick, and works before any has been parsed.
    if not (is_authorized(user, "GET", "imagepipeline_train") or manager.get_authorized_dag_ids(user=user)):
        raise Refusal(
            403, "These pages need the right to read a DAG. Ask your Airflow's administrator for it."
        )
    if "name" in request.path_params:
        require_reader(user, request.path_params["name"])
    if "dag_id" in request.path_params:
        require_reader_of_runs(user, request.path_params["dag_id"])


# Airflow 3.3 leaves a plugin's routes open to anyone unless they ask for the user themselves.
app = FastAPI(dependencies=[Depends(_check_access)], openapi_url=None)
app.include_router(router)


@app.middleware("http")
async def _without_trailing_slash(
    request: Request, answer: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Each page has one address, since the links in a stored one are relative."""
    if (parts := _parts_of(request)) and request.scope["path"].endswith("/"):
        return RedirectResponse(page_path(*parts))
    return await answer(request)


def _parts_of(request: Request) -> list[str]:
    """Returns what `page_path` makes this request's path from."""
    return [
        part for part in request.scope["path"].removeprefix(request.scope["root_path"]).split("/") if part
    ]


@app.get("/")
def models(user: GetUserDep) -> Response:
    store = Store.at()
    whole, damaged = histories(store, readable(user, model_names(store)))
    current = {name: each.promotions[each.current] for name, each in whole.items() if each.current}
    published = {verdict.run: published_by(store, verdict) for verdict in current.values()}
    return _page("models.html", store=store.root.uri, histories=whole, damaged=damaged, published=published)


@app.get("/models/{name}")
def model(name: str, user: GetUserDep) -> Response:
    registry = Registry(Store.at(), name)
    history = registry.history()
    if not history.entries:
        raise Refusal(404, f'There is no model "{name}" in {registry.store.root}.')
    versions = [registry.version_in(history, number) for number in reversed(history.promotions)]
    published = {verdict.run: published_by(registry.store, verdict) for verdict in history.verdicts}
    return _page(
        "model.html",
        published=published,
        name=name,
        may_review=may_trigger(user, name),
        history=history,
        versions=versions,
        classes_of={version.number: _classes_of(version) for version in versions},
        chart=history_chart(history, published),
    )


@app.get("/models/{name}/reports/{run_id}")
def report(name: str, run_id: str) -> Response:
    return report_part(name, run_id, "")


@app.get("/models/{name}/reports/{run_id}/{part:path}")
def report_part(name: str, run_id: str, part: str) -> Response:
    trail = [("Models", page_path()), (name, page_path("models", name))]
    return _response(serve_report(Store.at(), name, run_id, part, trail))


@app.get("/dags/{dag_id}")
def outcomes(dag_id: str) -> Response:
    return _response(serve_runs(dag_id))


@app.get("/dags/{dag_id}/runs/{run_id}")
def outcome(dag_id: str, run_id: str) -> Response:
    return _response(serve_run(dag_id, run_id))


@app.get("/dags/{dag_id}/runs/{run_id}/scores")
@app.get("/dags/{dag_id}/runs/{run_id}/scores/{part:path}")
def scores(dag_id: str, run_id: str, part: str = "") -> Response:
    return _response(serve_scoring_page(dag_id, run_id, part))


def _problem(request: Request, error: Exception) -> Response:
    trail = [("Models", page_path())]
    if not isinstance(error, HTTPException):
        return _response(problem(error, trail))
    if error.status_code in (401, 403):
        return _page(
            "login.html", error.status_code, message=error.detail, here=page_path(*_parts_of(request))
        )
    return _response(problem(Refusal(error.status_code, error.detail), trail))


for _kind in (HTTPException, *PROBLEMS):
    app.add_exception_handler(_kind, _problem)


def _classes_of(version: Version) -> tuple[str, ...]:
    """Empty for a version that is too damaged to say, which must not hide the others."""
    try:
        return version.classifier.classes
    except (UserError, OSError):
        return ()


def _page(template: str, status: int = 200, **values: Any) -> Response:
    return _response(page(template, status, page_path=page_path, report_path=report_path, **values))


def _response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, reply.headers)
