"""The buttons on a task's page in Airflow."""

import re
from typing import Any
from urllib.parse import quote, urlsplit

from airflow.sdk import BaseOperatorLink, conf

URL_PREFIX = "/imagepipeline"

_YARN_LINE = re.compile(r"(?:[\d:]+ )?YARN application: (https?://\S+)")


class _Link(BaseOperatorLink):
    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        """Airflow asks when the task ends, and stores the answer over the one pushed while it ran."""
        return getattr(operator, "urls", {}).get(self.xcom_key, "")


class ReportLink(_Link):
    name = "Report"


class YarnLink(_Link):
    name = "YARN application"


def yarn_url(log_line: str) -> str | None:
    found = _YARN_LINE.fullmatch(log_line)
    return found[1] if found else None


def page_path(*parts: str) -> str:
    """The path of one of the plugin's pages, also where Airflow is served below a prefix."""
    base = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
    return f"{base}{URL_PREFIX}/" + "/".join(quote(part, safe="") for part in parts)


def report_path(run: str) -> str:
    """Where the plugin shows the report of a run, given by its URI or its path in the store."""
    model, run_id = run.split("/")[-2:]
    return page_path("models", model, "reports", run_id)
