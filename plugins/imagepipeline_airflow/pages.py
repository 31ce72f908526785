"""The plugin's pages: the models in the store, each one's history, and its reports."""

from typing import Any

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from imagepipeline.artifacts.healing import with_way_out
from imagepipeline.artifacts.history import History
from imagepipeline.artifacts.registry import Registry, histories
from imagepipeline.artifacts.versions import Version
from imagepipeline_airflow.chart import chart_of
from imagepipeline_airflow.links import page_path, report_path
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.outputs import Output

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'self'",
    "Cache-Control": "private, no-cache",
}

# Airflow 3.3 leaves a plugin's routes open to anyone unless they ask for the user themselves.
app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"page_path": page_path, "report_path": report_path}
_templates.filters["score"] = lambda score: "" if score is None else f"{score:.3f}"
_templates.filters["minute"] = lambda moment: f"{moment:%Y-%m-%d %H:%M}"


@app.get("/")
def models() -> HTMLResponse:
    store = Store.at()
    whole, damaged = histories(store)
    return _page("models.html", store=store.root.uri, histories=whole, damaged=damaged)


@app.get("/models/{name}")
def model(name: str) -> HTMLResponse:
    registry, history = _history(name)
    versions = [registry.version_in(history, number) for number in reversed(history.promotions)]
    classes = {version.number: _classes_of(version) for version in versions}
    return _page(
        "model.html",
        name=name,
        history=history,
        versions=versions,
        classes_of=classes,
        chart=chart_of(history.verdicts),
    )


@app.get("/models/{name}/reports/{run_id}")
def report(name: str, run_id: str) -> HTMLResponse:
    """The address holds no path: the registry says which file belongs to the run."""
    registry = Registry(Store.at(), name)
    for verdict in registry.verdicts():
        if verdict.run.endswith(f"/{run_id}"):
            file = registry.store / verdict.report
            if not file.exists():
                raise HTTPException(
                    410, "`imagepipeline gc` has removed this report. It keeps those of versions."
                )
            return HTMLResponse(Output.open(file.parent).read_bytes(file.name), headers=_HEADERS)
    raise HTTPException(404, "This run has no report yet. Its promote task writes one.")


@app.exception_handler(HTTPException)
@app.exception_handler(UserError)
@app.exception_handler(RetriableError)
def _problem(request: Request, error: Exception) -> HTMLResponse:
    if isinstance(error, HTTPException):
        return _page("problem.html", error.status_code, message=error.detail)
    if isinstance(error, Damaged):
        return _page("problem.html", 500, message=str(with_way_out(error)))
    return _page("problem.html", 404 if isinstance(error, UserError) else 503, message=str(error))


def _classes_of(version: Version) -> tuple[str, ...]:
    """Empty for a version that is too damaged to say, which must not hide the others."""
    try:
        return version.classifier.classes
    except Damaged:
        return ()


def _history(name: str) -> tuple[Registry, History]:
    registry = Registry(Store.at(), name)
    history = registry.history()
    if not history.entries:
        raise HTTPException(404, f'There is no model "{name}" in {registry.store.root}.')
    return registry, history


def _page(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(status=status, **values), status, _HEADERS)
