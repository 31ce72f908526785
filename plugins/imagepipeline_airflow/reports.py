"""Serves a run's report, the files beside it and the pictures that it links to.

This imports neither Airflow nor a web framework. A view checks who is asking, and then answers both
`.../RUN_ID` and `.../RUN_ID/PART` with `serve_report`.
"""

import base64
import hashlib
import itertools
import mimetypes
import re
from html import unescape
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.evaluations import LINKED_FROM_REPORT, REPORT, VERDICT
from imagepipeline.artifacts.history import History, Verdict
from imagepipeline.artifacts.metrics import METRICS
from imagepipeline.artifacts.registry import Registry
from imagepipeline.names import checked_name
from imagepipeline_airflow.replies import (
    PROBLEMS,
    Refusal,
    Reply,
    Trail,
    download,
    html,
    page,
    problem,
    render,
)
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.outputs import Output

_CSV, _JSON = "text/csv; charset=utf-8", "application/json"
_DOWNLOADS = {**dict.fromkeys(LINKED_FROM_REPORT, _CSV), METRICS: _JSON, VERDICT: _JSON}
_SHOWN_BY_BROWSERS = {f"image/{kind}" for kind in ("avif", "bmp", "gif", "jpeg", "png", "webp")}
_LARGEST_ORIGINAL = 32 << 20

# These match the markup of every release's report. They cannot match users' text, which is escaped there.
_OWN_POLICY = re.compile(r'<meta http-equiv="Content-Security-Policy"[^>]*>')
_FIRST_HEADING = re.compile("<header>|<h1>")
_FILE_LINK = re.compile(rf'<a href="({"|".join(map(re.escape, _DOWNLOADS))})"')
_LOCAL_PICTURE = re.compile(
    r'<a href="(?P<file>file:[^"]*)"(?: data-sha1="(?P<sha1>\w+)")?[^>]*>'
    r'(?P<image><img src="(?P<thumbnail>[^"]*)" alt="(?P<key>[^"]*)")'
)


def serve_report(store: Store, name: str, run_id: str, part: str = "", trail: Trail = ()) -> Reply:
    """Answers with the report of a model's run, or with a `part` that it links to, or with what is wrong.

    The address holds no path: the registry says which files belong to the run.
    """
    try:
        history = Registry(store, name).history()
        verdict = _verdict_on(run_id, history)
        files = _files_of(store, verdict)
        if not part:
            return html(_for_the_web(files, verdict, history, quote(run_id, safe=""), trail))
        if part in _DOWNLOADS and files.has(part):
            return download(files.read_bytes(part), part, _DOWNLOADS[part])
        return _linked_picture(files.read_bytes(REPORT).decode(), part, quote(run_id, safe=""), trail)
    except PROBLEMS as error:
        return problem(error, trail)


def serve_scores(store: Store, name: str, run_id: str, part: str = "") -> Reply:
    """Answers `.../scores` with the page that a run of `score` wrote, or `.../scores/PART` with a picture."""
    file = layout.SCORING_PAGES.at(store, checked_name(name), checked_name(run_id))
    if not file.exists():
        raise Refusal(410, "`imagepipeline gc` has removed this page. Score the source again to get another.")
    text = file.read_bytes().decode()
    return _linked_picture(text, part, "scores", ()) if part else html(_off_the_disk(text, "scores"))


def _off_the_disk(text: str, here: str) -> str:
    """Returns a stored page with links that work on the web. The reply's headers take its policy's place."""
    numbers = itertools.count(1)

    def picture_link(link: re.Match[str]) -> str:
        number = next(numbers)
        return f'<a id="picture-{number}" href="{here}/pictures/{number}">{link["image"]}'

    text = _FILE_LINK.sub(lambda link: f'<a href="{here}/{link[1]}"', _OWN_POLICY.sub("", text))
    return _LOCAL_PICTURE.sub(picture_link, text)


def _linked_picture(text: str, part: str, here: str, trail: Trail) -> Reply:
    for number, link in enumerate(_LOCAL_PICTURE.finditer(text), 1):
        if part == f"pictures/{number}":
            return _picture(link, [*trail, ("Report", f"../../{here}#picture-{number}")])
    raise Refusal(404, f'This report has no "{part}".')


def _verdict_on(run_id: str, history: History) -> Verdict:
    for verdict in history.verdicts:
        if verdict.run.rpartition("/")[2] == run_id:
            return verdict
    raise Refusal(404, "This run has no report yet. Its promote task writes one.")


def _files_of(store: Store, verdict: Verdict) -> Output:
    report = store / verdict.report
    if not report.exists():
        raise Refusal(410, "`imagepipeline gc` has removed this report. It keeps those of versions.")
    return Output.open(report.parent)


def _for_the_web(files: Output, verdict: Verdict, history: History, here: str, trail: Trail) -> str:
    """The stored report is made to be opened from a folder, and knows nothing of what came after it."""
    text = _off_the_disk(files.read_bytes(REPORT).decode(), here)
    downloads = {name: f"{here}/{name}" for name in _DOWNLOADS if files.has(name)}
    bar = render("report_bar.html", trail=trail, downloads=downloads, verdict=verdict, history=history)
    return _FIRST_HEADING.sub(lambda heading: bar + heading[0], text, count=1)


def _picture(link: re.Match[str], trail: Trail) -> Reply:
    """A browser follows no link from a web page to a local file, so this page stands in for the file."""
    file = Path(unquote(urlsplit(unescape(link["file"])).path))
    key, original = unescape(link["key"]), _original(file, link["sha1"])
    return page(
        "picture.html", trail=trail, key=key, file=file, thumbnail=link["thumbnail"], original=original
    )


def _original(file: Path, sha1: str | None) -> str | None:
    """Returns the file as a data URL, but only while it holds the very picture that the run read."""
    kind = mimetypes.guess_type(file.name)[0]
    try:
        if kind not in _SHOWN_BY_BROWSERS or not file.is_file() or file.stat().st_size > _LARGEST_ORIGINAL:
            return None
        data = file.read_bytes()
    except OSError:
        return None
    if hashlib.sha1(data, usedforsecurity=False).hexdigest() != sha1:
        return None
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
