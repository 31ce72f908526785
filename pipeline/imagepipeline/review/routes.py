"""Answers the page's requests. All go to one address, and no web framework is needed, so Airflow can too."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError

from imagepipeline.artifacts.healing import with_way_out
from imagepipeline.report.rendering import Script, script, templates
from imagepipeline.review.desk import Change, Desk
from imagepipeline.review.reasons import reasons_for
from imagepipeline.review.viewing import SIDES
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import Json

LARGEST_BODY = 4 << 20
_JSON = "application/json"


class Request(NamedTuple):
    method: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    """By their names in lower case."""
    body: bytes = b""
    user: str | None = None


class Reply(NamedTuple):
    body: bytes
    status: int
    headers: dict[str, str]


class _Changes(BaseModel):
    name: str
    """Another model's review may have taken the port since the page was opened."""
    changes: list[Change]


def page(name: str, trail: Sequence[tuple[str, str]] = (), frame_script: Script | None = None) -> Reply:
    """Returns the page, which holds nothing but the model's name and asks for the rest.

    Airflow gives the way back, and its script for pages in its frame. No other server's may be framed.
    """
    scripts = [
        script(__package__, "saving.js", "cards.js", "dialogs.js", "review.js"),
        *filter(None, [frame_script]),
    ]
    text = templates(__package__).get_template("review.html").render(name=name, trail=trail, scripts=scripts)
    reply = _reply(text.encode(), "text/html; charset=utf-8")
    reply.headers["Content-Security-Policy"] = (
        f"default-src 'none'; script-src {' '.join(each.source for each in scripts)}; "
        "style-src 'unsafe-inline'; img-src 'self' data:; connect-src 'self'; base-uri 'none'; "
        f"""form-action 'none'; frame-ancestors '{"self" if frame_script else "none"}'"""
    )
    return reply


def is_for_the_page(request: Request) -> bool:
    return request.method == "GET" and "get" not in request.query


def answer(desk: Desk, request: Request) -> Reply:
    if _is_from_another_site(request.headers):
        return refusal(403, "Only the review's own page may ask for this.")
    try:
        return _save(desk, request) if request.method == "POST" else _get(desk, request.query)
    except Damaged as damage:
        return refusal(500, str(with_way_out(damage)))
    except UserError as error:
        return refusal(422, str(error))
    except (RetriableError, OSError) as error:
        return refusal(503, f"The store did not answer: {error}")


def refusal(status: int, message: str) -> Reply:
    """The page sends a change again unless its status is 422, which says that it can never be stored."""
    return _json({"error": message}, status)


def _is_from_another_site(headers: Mapping[str, str]) -> bool:
    """Goes by Fetch Metadata. A browser sends that only over HTTPS or to loopback, and otherwise `Origin`."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host")


def _get(desk: Desk, query: Mapping[str, str]) -> Reply:
    match dict(query):
        case {"get": "overview"}:
            return _json(desk.overview())
        case {"get": "reasons", "id": id}:
            return _json(reasons_for(desk, id))
        case {"get": "picture", "sha1": sha1, "size": size} if size in SIDES:
            return _reply(desk.picture(sha1, size), "image/jpeg")
    return refusal(404, f'This is the review of "{desk.name}", which has no such thing.')


def _save(desk: Desk, request: Request) -> Reply:
    if request.headers.get("content-type") != _JSON:  # Which no form of another site can send.
        return refusal(415, f"Send {_JSON}.")
    try:
        sent = _Changes.model_validate_json(request.body)
    except ValidationError as error:
        return refusal(422, f"These are no changes of a review: {error.errors()[0]['msg']}.")
    if sent.name != desk.name:
        return refusal(409, f'This address now has the review of "{desk.name}".')
    return _json({"refused": desk.decide(sent.changes, request.user), "decisions": desk.decisions()})


def _json(value: Json, status: int = 200) -> Reply:
    return _reply(json.dumps(value).encode(), _JSON, status)


def _reply(body: bytes, content_type: str, status: int = 200) -> Reply:
    headers = {
        "Content-Type": content_type,
        "Cache-Control": "no-store",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return Reply(body, status, headers)
