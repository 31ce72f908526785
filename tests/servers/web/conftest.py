import threading
from contextlib import ExitStack
from http.server import ThreadingHTTPServer

import pytest

from tests.support.sites import Site
from tests.support.wiki_proxy import Handler


@pytest.fixture
def new_site(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ExitStack() as stack:

        def start(host="127.0.0.1"):
            server = stack.enter_context(ThreadingHTTPServer((host, 0), Handler))
            server.proxy, server.line = Site(f"http://{host}:{server.server_port}"), None
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
            return server.proxy

        yield start


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
def manifest(tmp_path):
    def write(urls):
        rows = "".join(f"{url},{url.partition('?')[0].split('/')[-2]}\n" for url in urls)
        (tmp_path / "urls.csv").write_text("url,label\n" + rows)
        return tmp_path / "urls.csv"

    return write
