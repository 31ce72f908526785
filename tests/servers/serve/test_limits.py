import http.client
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.support import tiny
from tests.support.serving import body_of, serving


def begun(server, body):
    """A request of which only the headers have been sent."""
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=20)
    connection.request("POST", "/v1/models/tiny:predict", headers={"Content-Length": str(len(body))})
    return connection


def test_too_much_at_once_gets_413_without_being_read(server):
    assert begun(server, bytes(2**20 + 1)).getresponse().status == 413
    unannounced = server.post(content=iter([b" " * 2**19] * 3))
    assert unannounced.status_code == 413 and "1 MB at most" in unannounced.json()["error"]
    assert "32 pictures at most" in server.post(json=body_of(*[b""] * 33)).json()["error"]
    assert len(server.predict(*[b""] * 32)["predictions"]) == 32


def test_a_full_queue_gets_429_and_uploads_take_no_place_in_it(trained, files, tmp_path):
    body = json.dumps(body_of(files[0].read_bytes())).encode()
    with serving(tmp_path, trained / "exported", "--max-requests=2", "--threads=2") as server:
        with ExitStack() as stack:
            for _ in range(3):
                stack.callback(begun(server, b"never sent").close)
            server.wait_for("requests_in_progress", 3)
            assert server.post(content=body).status_code == 200
            with ThreadPoolExecutor(12) as clients:
                crowd = body_of(*[files[0].read_bytes()] * 64)
                answers = list(clients.map(lambda _: server.post(json=crowd), range(24)))
            assert {(each.status_code, each.headers.get("Retry-After")) for each in answers} == {
                (200, None),
                (429, "1"),
            }
        server.wait_for("requests_in_progress", 0)
        assert "Traceback" not in server.log.read_text()


def test_json_of_too_many_values_is_refused_unparsed(server):
    refused = server.post(content=b'{"instances": [], "x": [' + b"[]," * 300_000 + b"0]}")
    assert refused.status_code == 400 and "JSON values" in refused.json()["error"]


def test_sigterm_lets_a_request_finish(trained, files, tmp_path):
    body = json.dumps(body_of(files[0].read_bytes())).encode()
    with serving(tmp_path, trained / "exported") as server:
        connection = begun(server, body)
        server.wait_for("requests_in_progress", 1)
        server.process.send_signal(signal.SIGTERM)
        connection.send(body)
        assert json.load(connection.getresponse())["predictions"][0]["label"] == "blue"
        assert server.process.wait(30) == 0


def test_what_keeps_it_from_starting_is_the_users_error(trained, tmp_path):
    (tmp_path / "empty").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, message in [
            ([trained / "exported", "--port", taken.getsockname()[1]], "Change --host or --port"),
            ([trained / "photos"], "has no version.json"),
            ([trained / "exported", "--token-file", tmp_path / "empty"], "must hold a token"),
        ]:
            done = tiny.imagepipeline("serve", *arguments, timeout=60)
            assert done.returncode == 2 and message in done.stderr
