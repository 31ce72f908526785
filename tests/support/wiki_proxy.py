"""Stands in front of a plain MediaWiki and makes it behave as Commons does, on good days and bad.

It adds two media hosts, thumbnail steps, licences and faults, and records what the client did.
"""

import itertools
import json
import re
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlsplit

import httpx

WIDTHS = {20, 40, 60, 120, 250, 330, 500, 960, 1280, 1920, 3840}


@dataclass
class Seen:
    line: str
    """`api` or `media`."""
    text: str
    """The method, the path and the form, decoded."""
    parameters: dict
    headers: dict
    port: int
    time: float = field(default_factory=time.monotonic)
    size: int = 0


@dataclass
class Rule:
    line: str
    text: str
    respond: object
    times: float
    after: int


class Proxy:
    def __init__(self, wiki):
        self.wiki, self.seen, self.rules = wiki, [], []
        self.credits = {}
        """Title -> extmetadata, in place of the usual licence and author."""
        self.thumb_errors = set()
        self.rations_originals = False
        self.most_connections = self.most_api_requests = 0
        self.closing = threading.Event()
        self._connections, self._api_requests, self._lock = set(), 0, threading.Lock()
        self._upstream = httpx.Client(base_url=wiki.origin, timeout=120, trust_env=False)

    def settings(self, **settings):
        return self.wiki.settings(**{"api": self.api} | settings)

    def on(self, line, text, respond, *, times=float("inf"), after=0):
        """Answers requests that hold `text` with `respond(handler)`, once `after` of them have passed."""
        self.rules.append(Rule(line, text, respond, times, after))

    def requests(self, line, text=""):
        return [seen for seen in self.seen if seen.line == line and text in seen.text]

    def downloads(self):
        return self.requests("media", "GET")

    def handle(self, handler, line):
        form = handler.rfile.read(int(handler.headers.get("content-length", 0))).decode()
        url = urlsplit(handler.path)
        text = unquote_plus(f"{handler.command} {url.path}?{url.query or form}")
        seen = Seen(
            line, text, dict(parse_qsl(url.query or form)), dict(handler.headers), handler.server.server_port
        )
        with self._lock:
            self.seen.append(seen)
            if line == "media":
                self._connections = set(filter(_is_open, self._connections)) | {handler.connection}
                self.most_connections = max(self.most_connections, len(self._connections))
            respond = self._rule_for(seen)
        if line == "media" and self.rations_originals and "/thumb/" not in url.path:
            respond = too_many_requests(600)
        if respond:
            respond(handler)
        elif line == "api":
            handler.send(*self._from_api(url.path, seen))
        else:
            status, body = self._from_media(url.path, seen)
            seen.size = len(body)
            handler.send(status, body, "application/octet-stream")

    def _rule_for(self, seen):
        for rule in self.rules:
            if rule.line == seen.line and rule.text in seen.text and rule.times:
                rule.after -= 1
                if rule.after < 0:
                    rule.times -= 1
                    return rule.respond
        return None

    def _from_api(self, path, seen):
        with self._lock:
            self._api_requests += 1
            self.most_api_requests = max(self.most_api_requests, self._api_requests)
        reply = self._upstream.post(path, data=seen.parameters)
        with self._lock:
            self._api_requests -= 1
        if reply.status_code != 200:
            return reply.status_code, reply.content, "text/html"
        answer = reply.json()
        for page in answer.get("query", {}).get("pages", ()):
            for info in page.get("imageinfo", ()):
                self._dress(page, info)
        return 200, json.dumps(answer).encode(), "application/json"

    def _dress(self, page, info):
        if "extmetadata" in info:
            usual = {"LicenseShortName": "CC BY-SA 4.0", "Artist": '<a href="//x">Some <b>one</b></a>'}
            credits = self.credits.get(page["title"], usual)
            info["extmetadata"] = {name: {"value": value} for name, value in credits.items()} or []
        if url := info.pop("thumburl", None):
            if page["title"] in self.thumb_errors:
                info["thumberror"] = "<p>Error creating thumbnail</p>"
            else:
                info["thumburl"] = f"{self.media[page['pageid'] % 2]}{urlsplit(url).path}?signed=yes"

    def _from_media(self, path, seen):
        width = re.search(r"/thumb/.*/(\d+)px-", path)
        if seen.parameters != {"signed": "yes"} or (width and int(width[1]) not in WIDTHS):
            return 400, b"Use thumbnail steps, and the address as it was given."
        reply = self._upstream.get(path)
        return reply.status_code, reply.content


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # The client gave up, or was killed.
            super().handle()

    def do_GET(self):
        self.server.proxy.handle(self, self.server.line)

    do_HEAD = do_POST = do_GET

    def send(self, status, body=b"", kind="text/plain", headers=(), length=None):
        self.send_response(status)
        for name, value in {
            "Content-Type": kind,
            "Content-Length": length or len(body),
            **dict(headers),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def reply(status, body=b"", kind="text/plain", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda handler: handler.send(status, body, kind, named)


def answer(document, **headers):
    return reply(200, json.dumps(document).encode(), "application/json", **headers)


def too_many_requests(retry_after):
    return reply(429, b"You are making too many requests.", retry_after=retry_after)


def unrenderable():
    """After four failures of one thumbnail, whoever asked, Wikimedia's renderer refuses it for an hour."""
    failures = itertools.count()
    return lambda handler: (reply(500) if next(failures) < 4 else too_many_requests(3600))(handler)


def lag(retry_after):
    return answer({"error": {"code": "maxlag", "info": "Waiting for a replica"}}, retry_after=retry_after)


def drip(handler):
    """A reply that is never silent for long, and never ends."""
    handler.send(200, b"\xff\xd8\xff", "application/json", length=1_000_000)
    while not handler.server.proxy.closing.wait(0.05):
        handler.wfile.write(b" ")


def hang(handler):
    handler.server.proxy.closing.wait()


def cut_short(handler):
    handler.send(200, b"\xff\xd8\xff", "image/jpeg", length=1000)
    handler.close_connection = True


def hang_up(handler):
    handler.close_connection = True


def _is_open(connection):
    """Asks the kernel, since a handler's thread may learn of a close only after the next client has come."""
    try:
        return connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT) != b""
    except BlockingIOError:
        return True
    except OSError:
        return False


@contextmanager
def running_proxy(wiki, tls=None):
    """`tls` is a server's `ssl.SSLContext`, for the API."""
    proxy, origins = Proxy(wiki), []
    with ExitStack() as stack:
        stack.callback(proxy._upstream.close)
        for line in ("api", "media", "media"):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            server.proxy, server.line = proxy, line
            if secure := tls and line == "api":
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
            origins.append(f"{'https' if secure else 'http'}://127.0.0.1:{server.server_port}")
        stack.callback(proxy.closing.set)
        proxy.origin, *proxy.media = origins
        proxy.api = f"{proxy.origin}/api.php"
        yield proxy
