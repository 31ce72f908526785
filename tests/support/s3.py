"""SeaweedFS, a real S3 server that `make test-s3` fetches, and a proxy that counts, delays and spoils."""

import hashlib
import http.client
import itertools
import json
import os
import random
import shutil
import socket
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

from pyarrow import fs

WEED = Path(__file__).parents[2] / ".cache/s3/bin/weed"
KEY, SECRET, PORT = "tests", "not-a-secret", 8333
ENDPOINT = f"http://127.0.0.1:{PORT}"
VARIABLES = {
    "AWS_ENDPOINT_URL": ENDPOINT,
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "IMAGEPIPELINE_SECRET_KEY": "only-for-these-tests",
}


@contextmanager
def seaweed(folder):
    """Runs the server, and points this process at it. Its address is fixed: use `on-loopback`."""
    user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    options = "-s3 -s3.config=users.json -s3.port.iceberg=0 -ip=127.0.0.1 -dir=. -volume.max=200"
    options += " -master.peers=none"  # Or the first write waits for an election.
    # Its parts talk through sockets in /tmp that are named after these ports, whatever the network namespace.
    parts = ("master.port", "volume.port", "filer.port", "s3.port.grpc")
    ports = dict(zip(parts, itertools.count(random.SystemRandom().randrange(10_000, 19_000, 4))))
    options += "".join(f" -{name}={port}" for name, port in ports.items()) + " -s3.localSocket=s3.sock"
    command = [WEED, "server", *options.split(), "-master.volumeSizeLimitMB=256", "-master.telemetry=false"]
    with (folder / "log").open("w") as log, mock.patch.dict(os.environ, VARIABLES):
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            while "Start Seaweed S3 API Server" not in (said := (folder / "log").read_text()):
                assert server.poll() is None, said
                time.sleep(0.2)
            other_client().create_dir("stores")
            yield
        finally:
            server.kill()
            server.wait()
            for port in ports.values():
                for file in Path("/tmp").glob(f"seaweedfs-*-[12]{port % 10_000:04d}.sock"):
                    file.unlink(missing_ok=True)


def other_client():
    """Not the product's, so that each checks the other."""
    options = {"endpoint_override": ENDPOINT, "region": "us-east-1", "allow_bucket_creation": True}
    # Small files go in one request, whose ETag is their MD5. SeaweedFS 4.18 now and then loses parts.
    return fs.S3FileSystem(access_key=KEY, secret_key=SECRET, allow_delayed_open=True, **options)


def new_prefix():
    return f"s3://stores/{uuid.uuid4().hex}"


def sync(source, target, *, delete=False):
    """Copies between a disk and a bucket as `aws s3 sync` does: no empty folders, no modes and new times.

    With `delete`, it removes from a bucket what the source lacks, and leaves alone what is the same.
    """
    client = other_client()

    def place(uri):
        return (client, uri[5:]) if (uri := str(uri)).startswith("s3://") else (fs.LocalFileSystem(), uri)

    (reads, origin), (writes, goal) = place(source), place(target)
    tags = {f"/{path}": entry.tag.strip('"') for path, entry in target.walk()} if delete else {}

    def copy(path):
        with reads.open_input_file(origin + path) as file:
            data = file.read()
        if writes is not client:
            Path(goal + path).parent.mkdir(parents=True, exist_ok=True)
        if tags.pop(path, None) != hashlib.md5(data).hexdigest():
            with writes.open_output_stream(goal + path, None) as stream:
                stream.write(data)

    found = reads.get_file_info(fs.FileSelector(origin, recursive=True))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(copy, [file.path.removeprefix(origin) for file in found if file.is_file]))
        list(pool.map(lambda path: (target / path[1:]).remove(), tags))


class Proxy(ThreadingHTTPServer):
    """Stands before the server, as an endpoint or as `http_proxy`. It passes on to nothing else.

    `before(request)` runs as each request arrives. It may wait, change `headers`, or set `fate` to `lost
    answer`, `cut answer`, `no condition`, or a status or a body with which to answer in the server's place.
    """

    request_queue_size = 128

    def __init__(self, before=lambda request: None):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.before, self.requests, self.url = before, [], f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        self.upstream = http.client.HTTPConnection("127.0.0.1", PORT)
        with suppress(ConnectionError):
            super().handle()
        self.upstream.close()

    def relay(self):
        self.path, self.fate = self.path.removeprefix(ENDPOINT), None
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {unquote(self.path)}")
        self.server.before(self)
        if isinstance(self.fate, int):
            return self.begin(self.fate, [("Content-Length", "0")])
        if isinstance(self.fate, bytes):
            self.begin(200, [("Content-Length", str(len(self.fate)))])
            return self.wfile.write(self.fate)
        if self.fate == "no condition":
            other_client().open_output_stream(unquote(self.path[1:]), None).close()
            return self.begin(200, [("Content-Length", "0"), ("ETag", "any")])
        self.upstream.request(self.command, self.path, body, dict(self.headers))
        answer = self.upstream.getresponse()
        if self.fate == "lost answer":
            return self.hang_up()
        headers = [(name, value) for name, value in answer.getheaders() if name != "Transfer-Encoding"]
        first = answer.read() if answer.chunked else answer.read(1 << 20)
        self.begin(answer.status, headers + [("Content-Length", str(len(first)))] * answer.chunked)
        if self.fate == "cut answer":
            self.wfile.write(first[: len(first) // 2])
            return self.hang_up()
        self.wfile.write(first)
        shutil.copyfileobj(answer, self.wfile, 1 << 20)
        return self.hang_up() if answer.length and self.command != "HEAD" else None  # The server broke off.

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def begin(self, status, headers):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)
