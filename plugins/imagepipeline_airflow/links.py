"""The buttons on a task's page in Airflow."""

import re
from typing import Any
from urllib.parse import quote, unquote

from imagepipeline_airflow.compat import BaseOperatorLink, base_path, link_of

URL_PREFIX = "/imagepipeline"
OUTCOME_TAB = "imagepipeline-outcome"
"""Its route on the page of a run."""

_YARN_LINE = re.compile(r"(?:[\d:]+ )?YARN application: (https?://\S+)")
_REPORT_PATH = re.compile(f".*{URL_PREFIX}/models/([^/]+)/reports/[^/]+")


class _Link(BaseOperatorLink):
    @property
    def xcom_key(self) -> str:
        return f"_link_{type(self).__name__}"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return link_of(operator, self.xcom_key, ti_key)


class OutcomeLink(_Link):
    name = "Outcome"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return outcome_path(ti_key.dag_id, ti_key.run_id)


class ReportLink(_Link):
    name = "Report"


class YarnLink(_Link):
    name = "YARN application"


def yarn_url(log_line: str) -> str | None:
    found = _YARN_LINE.fullmatch(log_line)
    return found[1] if found else None


def page_path(*parts: str) -> str:
    """The path of one of the plugin's pages, also where Airflow is served below a prefix."""
    return f"{base_path()}{URL_PREFIX}/" + "/".join(quote(part, safe="") for part in parts)


def outcome_path(dag_id: str, run_id: str) -> str:
    return page_path("dags", dag_id, "runs", run_id)


def report_path(run: str) -> str:
    """Where the plugin shows the report of a run, given by its URI or its path in the store."""
    model, run_id = run.split("/")[-2:]
    return page_path("models", model, "reports", run_id)


def model_of_report(path: str) -> str | None:
    found = _REPORT_PATH.fullmatch(path)
    return unquote(found[1]) if found else None
