"""What the plugin sends to a browser: pages, their headers, and errors as pages.

This imports neither Airflow nor a web framework, so that any Airflow's web server can use it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from imagepipeline.artifacts.healing import with_way_out
from imagepipeline.report.rendering import script, templates
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.damage import Damaged

Trail = Sequence[tuple[str, str]]
"""The way back from a page: the title and the address of each page above it, outermost first."""

PROBLEMS = (UserError, RetriableError, OSError)
"""The errors that `problem` explains."""

_SCRIPTS = ("frame.js", "live.js")


@dataclass(frozen=True)
class Reply:
    body: bytes
    status: int
    headers: Mapping[str, str]


class Refusal(UserError):
    """A request that has no answer, with the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def page(template: str, status: int = 200, **values: Any) -> Reply:
    return html(render(template, status=status, **values), status)


def html(text: str, status: int = 200) -> Reply:
    return Reply(text.encode(), status, _headers("text/html; charset=utf-8"))


def download(body: bytes, name: str, content_type: str) -> Reply:
    return Reply(
        body, 200, _headers(content_type) | {"Content-Disposition": f'attachment; filename="{name}"'}
    )


def problem(error: Exception, trail: Trail = ()) -> Reply:
    if isinstance(error, Refusal):
        status = error.status
    elif isinstance(error, Damaged):
        status, error = 500, with_way_out(error)
    else:
        status = 404 if isinstance(error, UserError) else 503
    return page("problem.html", status, message=str(error), trail=trail)


def render(template: str, **values: Any) -> str:
    return (
        templates(__package__).get_template(template).render(script=script(__package__, *_SCRIPTS), **values)
    )


def _headers(content_type: str) -> dict[str, str]:
    allowed = script(__package__, *_SCRIPTS).source
    return {
        "Content-Type": content_type,
        "Content-Security-Policy": f"default-src 'none'; script-src {allowed}; connect-src 'self'; "
        "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'self'",
        "Cache-Control": "no-store",  # With anything less, Back shows the page after a logout.
        "X-Content-Type-Options": "nosniff",
    }
