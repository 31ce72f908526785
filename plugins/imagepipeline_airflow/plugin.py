"""Adds our pages and links to Airflow's UI. Airflow finds this through an entry point."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin

from imagepipeline_airflow.compat import AIRFLOW_3
from imagepipeline_airflow.links import OUTCOME_TAB, URL_PREFIX, OutcomeLink, ReportLink, YarnLink, page_path
from imagepipeline_airflow.sqlite import OneWriteAtATime


async def _pages(scope: Any, receive: Any, send: Any) -> None:
    # Every task's process loads the plugins, and only the API server has a use for the pages.
    from imagepipeline_airflow.pages import app

    await app(scope, receive, send)


class ImagePipelinePlugin(AirflowPlugin):
    name = "imagepipeline"

    def __init__(self) -> None:
        self.operator_extra_links = [OutcomeLink(), ReportLink(), YarnLink()]
        self.fastapi_apps = [{"name": "ImagePipeline", "url_prefix": URL_PREFIX, "app": _pages}]
        dag = page_path("dags") + "/{DAG_ID}"
        self.external_views = [
            {"name": name, "href": href, "destination": destination, "url_route": route}
            for name, href, destination, route in (
                ("Models", page_path(), "nav", "imagepipeline"),
                ("Outcomes", dag, "dag", "imagepipeline-outcomes"),
                ("Outcome", dag + "/runs/{RUN_ID}", "dag_run", OUTCOME_TAB),
            )
        ]
        if not AIRFLOW_3:
            from imagepipeline_airflow.blueprint import blueprint

            self.flask_blueprints = [blueprint]


class SqlitePlugin(AirflowPlugin):
    """Keeps SQLite from locking up, in the Airflow that `imagepipeline up` starts and in no other."""

    name = "imagepipeline_sqlite"
    fastapi_root_middlewares = [{"name": "one write at a time", "middleware": OneWriteAtATime}]  # noqa: RUF012
