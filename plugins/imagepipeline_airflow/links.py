"""The buttons on a task's page in Airflow."""

import re
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from imagepipeline_airflow.compat import BaseOperatorLink, base_url, link_of

URL_PREFIX = "/imagepipeline"

_YARN_LINE = re.compile(r"(?:[\d:]+ )?YARN application: (https?://\S+)")
_REPORT_PATH = re.compile(f".*{URL_PREFIX}/models/([^/]+)/reports/[^/]+")


class _Link(BaseOperatorLink):
    @property
    def xcom_key(self) -> str:
        return f"_link_{type(self).__name__}"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return link_of(operator, self.xcom_key, ti_key)


class ReportLink(_Link):
    name = "Report"


class YarnLink(_Link):
    name = "YARN application"


def yarn_url(log_line: str) -> str | None:
    found = _YARN_LINE.fullmatch(log_line)
    return found[1] if found else None


def page_path(*parts: str) -> str:
    """The path of one of the plugin's pages, also where Airflow is served below a prefix."""
    base = urlsplit(base_url()).path.rstrip("/")
    return f"{base}{URL_PREFIX}/" + "/".join(quote(part, safe="") for part in parts)


def report_path(run: str) -> str:
    """Where the plugin shows the report of a run, given by its URI or its path in the store."""
    model, run_id = run.split("/")[-2:]
    return page_path("models", model, "reports", run_id)


def model_of_report(path: str) -> str | None:
    found = _REPORT_PATH.fullmatch(path)
    return unquote(found[1]) if found else None
