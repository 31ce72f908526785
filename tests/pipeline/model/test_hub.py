"""Which files a download takes from Hugging Face, and what that learns from it."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from imagepipeline.model.backbones import SHORT_NAMES, Preset
from imagepipeline.model.hub import PINNED

COMMIT = "a" * 40
DOWNLOAD = """
import pathlib, huggingface_hub.constants
from imagepipeline.model.hub import download_from_hugging_face
commit = download_from_hugging_face("hf://some/preset", True, pathlib.Path("."))
pathlib.Path("commit").write_text(commit)
"""
PINNING = f"from imagepipeline.model.hub import PINNED; PINNED['hf://some/preset'] = '{'c' * 40}'"
OFFLINE = "import os; os.environ['HF_HUB_OFFLINE'] = '1'; "
OWN_DOWNLOAD = """
from imagepipeline.startup import tune_process
tune_process()
import huggingface_hub
huggingface_hub.snapshot_download("some/preset")
"""


class Hub(BaseHTTPRequestHandler):
    """Has one repository with one file."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        if "/tree/" in self.path:
            answer = [{"type": "file", "path": "config.json", "size": 2, "oid": "b" * 40}]
        elif self.path.startswith("/api/models/"):
            answer = {"id": "some/preset", "sha": COMMIT, "siblings": [{"rfilename": "config.json"}]}
        else:
            answer = {}
        body = json.dumps(answer).encode()
        self.send_response(200)
        commit = "c" * 40 if "c" * 40 in self.path else COMMIT
        for name, value in {"Content-Length": len(body), "ETag": "b" * 40, "X-Repo-Commit": commit}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


def requests_of(script, folder):
    """Returns the path and User-Agent of each request, where nobody has opted out of anything."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.requests = []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(folder / "home")}
        environment |= {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        try:
            subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, check=True)
        finally:
            hub.shutdown()
    return hub.requests


def test_a_download_asks_only_for_the_model_and_says_nothing_of_this_host(tmp_path):
    requests = requests_of(DOWNLOAD, tmp_path)
    assert (tmp_path / "config.json").read_text() == "{}"
    assert [path for path, _ in requests if "some/preset" not in path] == []
    assert {agent for _, agent in requests} == {"imagepipeline"}


def test_a_named_backbone_comes_at_its_commit_or_without_a_network_as_it_was_cached(tmp_path):
    def commit_after(script):
        requests_of(script + DOWNLOAD, tmp_path)
        return (tmp_path / "commit").read_text()

    assert {each.handle for each in SHORT_NAMES.values() if isinstance(each, Preset)} == PINNED.keys()
    assert commit_after("") == commit_after(OFFLINE + PINNING) == COMMIT
    assert commit_after(PINNING) == commit_after(OFFLINE + PINNING) == "c" * 40


def test_a_hooks_own_download_in_one_of_our_processes_sends_no_telemetry(tmp_path):
    paths = [path for path, _ in requests_of(OWN_DOWNLOAD, tmp_path)]
    assert paths and [path for path in paths if "some/preset" not in path] == []
