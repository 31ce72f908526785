"""Web sites with pictures."""

from pathlib import Path
from urllib.parse import urlsplit

import pyarrow.parquet as pq

from tests.support import sources, tiny
from tests.support.sources import column, encoded

OURS = "source.web.hosts=[127.0.0.1]"


def listed(store, web=(), **source):
    return sources.listed(store, web={"hosts": "127.0.0.1", **dict(web)}, **source)


class Site:
    """Serves /COLOUR/NUMBER, unless `faults` has the path or "*"."""

    def __init__(self, origin):
        self.origin, self.faults, self.asked, self.logins = origin, {}, [], set()

    def handle(self, handler, _):
        if handler.command == "GET":
            self.asked.append(handler.path)
            self.logins.add(handler.headers["authorization"])
        if fault := self.faults.get(urlsplit(handler.path).path) or self.faults.get("*"):
            return fault(handler)
        return handler.send(200, b"" if handler.path == "/" else picture_at(handler.path))

    def urls(self, count, colours=("red", "blue")):
        return [f"{self.origin}/{colour}/{number}" for colour in colours for number in range(count)]


def picture_at(url):
    *_, colour, number = urlsplit(url).path.split("/")
    return encoded(tiny.picture(colour, int(number)))


def errors(listing):
    return {key: error for key, error in column(listing, "error").items() if error}


def signed(urls, secret):
    query = f"?X-Amz-Date={secret}1&X-Amz-Signature={secret}2"
    return [url.replace("://", f"://alice:{secret}@") + query for url in urls]


def files_with(secret, folder):
    def content(file):
        return (
            str(pq.read_table(file).to_pydict()).encode() if file.suffix == ".parquet" else file.read_bytes()
        )

    return [file for file in Path(folder).rglob("*") if file.is_file() and secret.encode() in content(file)]
