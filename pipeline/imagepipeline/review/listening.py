"""Serves one review on loopback. It has one user, so the standard library's server is enough."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from imagepipeline.review import routes
from imagepipeline.review.desk import Desk
from imagepipeline_data.errors import UserError

USUAL_PORT = 8765
"""A restart at the same address lets an open page send what it could not save."""
_LOOPBACK = "127.0.0.1"

log = logging.getLogger(__name__)


def listen(desk: Desk, port: int | None, announce: Callable[[str], None]) -> None:
    """Serves until Ctrl-C. Without a port it takes the usual one, or a free one if that is in use."""
    with _server(desk, port) as server, suppress(KeyboardInterrupt):
        announce(f"http://{_LOOPBACK}:{server.server_port}/")
        server.serve_forever()


def _server(desk: Desk, port: int | None) -> ThreadingHTTPServer:
    try:
        return ThreadingHTTPServer((_LOOPBACK, USUAL_PORT if port is None else port), partial(_Handler, desk))
    except OSError as error:
        if port is None:
            return _server(desk, 0)
        raise UserError(f"Cannot listen on port {port}: {error.strerror}. Change --port.") from None


class _Handler(BaseHTTPRequestHandler):
    timeout = 60

    def __init__(self, desk: Desk, *connection: Any) -> None:
        self._desk = desk
        with suppress(
            ConnectionError
        ):  # A browser drops the requests for pictures that it has scrolled past.
            super().__init__(*connection)

    def do_GET(self) -> None:
        body, status, headers = self._reply()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *arguments: Any) -> None:
        log.debug(format, *arguments)

    def _reply(self) -> routes.Reply:
        headers, address = {name.lower(): value for name, value in self.headers.items()}, urlsplit(self.path)
        # Another site can point its own name at loopback, and the browser would then let it read the answers.
        if headers.get("host", "").partition(":")[0] not in (_LOOPBACK, "localhost"):
            return routes.refusal(403, f"Open the review at {_LOOPBACK} or localhost.")
        if address.path != "/":
            return routes.refusal(404, "The review is at /.")
        length = headers.get("content-length", "0")
        if not length.isdecimal() or int(length) > routes.LARGEST_BODY:
            return routes.refusal(413, "The request is too large.")
        query = dict(parse_qsl(address.query))
        request = routes.Request(self.command, query, headers, self.rfile.read(int(length)))
        return (
            routes.page(self._desk.name)
            if routes.is_for_the_page(request)
            else routes.answer(self._desk, request)
        )
