"""Slow pictures, huge pictures and clients that stall cost only their senders."""

import base64
import http.client
import io
import json
import resource
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest
from PIL import Image

from tests.support.serving import body_of, serving
from tests.support.sources import encoded

ENDLESS = b"""<svg width="90" height="90"><filter id="noise">
<feTurbulence baseFrequency="0.1" numOctaves="200000000"/></filter>
<rect width="90" height="90" filter="url(#noise)"/></svg>"""
HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
MOST_ADDED_BYTES = 2.5e9
"""As docs/deploying.md gives it for two cores."""


def as_json(*files):
    return json.dumps(body_of(*files)).encode()


def blank_png(mode, side):
    Image.new(mode, (side, side)).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def svg_around(png):
    link = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<svg width="90" height="90"><image width="90" height="90" href="{link}"/></svg>'.encode()


def connected(server, first_bytes=b""):
    host, port = server.url.removeprefix("http://").split(":")
    client = socket.create_connection((host, port), timeout=60)
    with suppress(ConnectionError):  # It may be refused half way.
        client.sendall(first_bytes)
    return client


def sending(server, body, missing=0):
    head = f"POST /v1/models/tiny:predict HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body) + missing}"
    return connected(server, f"{head}\r\n\r\n".encode() + body)


def status_of(client):
    return int(client.recv(12).split()[1])


def is_closed(client):
    with suppress(ConnectionError):
        return client.recv(1) == b""
    return True


def decoder_at_work(server):
    """Waits for one that has used more time than the quick try, which ends by itself."""
    while server.process.poll() is None:
        for child in psutil.Process(server.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if child.cpu_times().user > 2.5:
                    return child
        time.sleep(0.05)
    pytest.fail(server.log.read_text())


def until_let_in(server, *files):
    """Asks again after a 429, as the server tells it to."""
    for _ in range(20):
        if (answer := server.post(json=body_of(*files))).status_code != 429:
            break
        time.sleep(int(answer.headers["Retry-After"]))
    return answer.raise_for_status().json()["predictions"]


@contextmanager
def memory_samples(server):
    """Gives a list that gains the resident bytes of the server with its decoders."""
    process, done = psutil.Process(server.process.pid), threading.Event()
    samples = []

    def sample():
        with suppress(psutil.NoSuchProcess):
            samples.append(sum(each.memory_info().rss for each in (process, *process.children())))

    def keep_sampling():
        while not done.wait(0.05):
            sample()

    sample()
    (thread := threading.Thread(target=keep_sampling)).start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


@pytest.fixture(scope="module")
def strict(trained, tmp_path_factory):
    limits = ("--max-seconds=12", "--max-megapixels=1", "--max-requests=2", "--max-megabytes=1")
    with serving(tmp_path_factory.mktemp("strict"), trained / "exported", *limits) as started:
        yield started


@pytest.fixture
def patient(trained, tmp_path):
    """No deadline of this server's comes within a test."""
    with serving(tmp_path, trained / "exported", "--max-seconds=6000", "--threads=2") as started:
        yield started


def test_a_slow_picture_fails_only_itself_and_a_slow_request_meets_its_deadline(strict, files):
    slow, good = strict.predict(ENDLESS, files[0].read_bytes())["predictions"]
    assert "--max-seconds" in slow["error"] and good["label"] == "blue"
    late = strict.post(json=body_of(*[ENDLESS] * 64))
    assert late.status_code == 503 and "within 12 s" in late.json()["error"]


def test_the_pixel_limit_is_higher_for_jpeg_and_holds_for_what_no_header_shows(strict):
    fits, large, huge = (Image.new("RGB", (side, side)) for side in (1000, 2000, 2001))
    files = [encoded(fits, "PNG"), encoded(large, "JPEG"), encoded(large, "PNG"), encoded(huge, "JPEG")]
    files += [svg_around(blank_png("1", side)) for side in (100, 9000)]
    answers = strict.predict(*files)["predictions"]
    assert ["label" in each for each in answers] == [True, True, False, False, True, False]
    assert "2000 x 2000" in answers[2]["error"] and "--max-megapixels" in answers[2]["error"]


def test_large_photos_are_accepted_by_default(patient):
    photos = [encoded(Image.new("L", (16320, 12240), 200), "JPEG"), blank_png("RGBA", 8000)]
    assert all("label" in each for each in patient.predict(*photos)["predictions"])


def test_a_client_that_leaves_takes_its_decoder_with_it(patient):
    with sending(patient, as_json(ENDLESS)):
        decoder = decoder_at_work(patient)
    decoder.wait(60)
    patient.wait_for("requests_in_progress", 0)
    assert patient.metric('imagepipeline_requests_total{status="499"}') == 1


def test_sigterm_ends_slow_requests_and_their_decoders(patient):
    with sending(patient, as_json(*[ENDLESS] * 64)) as slow, sending(patient, b"{", missing=9) as stalled:
        decoder_at_work(patient)
        children = psutil.Process(patient.process.pid).children()
        patient.process.send_signal(signal.SIGTERM)
        assert (status_of(slow), status_of(stalled), patient.process.wait(60)) == (503, 503, 0)
    assert not any(map(psutil.Process.is_running, children))
    assert "Traceback" not in patient.log.read_text()


def test_connections_without_a_request_are_closed_but_a_proxys_is_kept_between_two(strict):
    def answered(client):
        client.sendall(HEALTH)
        (answer := http.client.HTTPResponse(client)).begin()
        return b"alive" in answer.read()

    with connected(strict) as proxy, connected(strict) as halting_later:
        assert answered(proxy) and answered(halting_later)
        halting_later.sendall(HEALTH[:-5])
        with connected(strict) as silent, connected(strict, HEALTH[:-5]) as halting:
            assert is_closed(silent) and is_closed(halting) and is_closed(halting_later)
        assert answered(proxy)


def test_stalled_uploads_give_up_their_memory_to_a_good_request(strict, files):
    almost_whole = b" " * (2**20 - 1)
    with sending(strict, almost_whole, 1) as first, sending(strict, almost_whole, 1) as second:
        strict.wait_for("requests_in_progress", 2)
        assert until_let_in(strict, files[0].read_bytes())[0]["label"] == "blue"
        for client in (first, second):
            client.sendall(b" ")
        assert sorted(map(status_of, (first, second))) == [400, 429]


def test_under_all_of_it_at_once_good_requests_are_answered_in_bounded_memory(patient, files):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    psutil.Process(patient.process.pid).rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))
    good, huge = files[0].read_bytes(), blank_png("1", 15_800)
    costly = [
        *[as_json(blank_png("RGBA", 8000))] * 2,
        as_json(huge, svg_around(huge)),
        b'{"instances": [], "x": [' + b"[[[[]]]]," * 3_500_000 + b"0]}",
        '{"instances": [{"image": "\U0001f600'.encode() + b"ab " * 11_000_000 + b'"}]}',
    ]
    with memory_samples(patient) as memory, ExitStack() as stack, ThreadPoolExecutor(8) as senders:
        hold = stack.enter_context
        for number in range(1100):
            hold(connected(patient, b"POST /v1/mo" * (number % 2)))
        for _ in range(40):
            hold(sending(patient, b"{", missing=100))
        for client in senders.map(lambda body: sending(patient, body), costly):
            hold(client)
        for client in senders.map(lambda _: sending(patient, b" " * (31 << 20), missing=1), range(12)):
            hold(client)
        for _ in range(40):
            hold(sending(patient, as_json(*[ENDLESS] * 64)))
        for _ in range(5):
            assert [each["label"] for each in until_let_in(patient, good, good)] == ["blue"] * 2
            assert patient.get("/health", timeout=60).status_code == 200
    assert max(memory) - memory[0] < MOST_ADDED_BYTES
    patient.wait_for("requests_in_progress", 0)
    assert patient.log.read_text().count("\n") == 1, patient.log.read_text()
