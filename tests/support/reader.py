"""Follows a page of the manual as a reader would: pastes each block, and compares what it prints."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx

from tests.support.airflow_server import until

_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
_SERVER = re.compile(r"imagepipeline (review|serve|up)\b")
_NUMBER = r"[-+]?\d+(?:[.,]\d+)*"


def shows(printed, shown):
    """Whether the lines that a page shows were printed, in order.

    Numbers may differ, `...` is any text, and a table's numbered rows are not compared.
    """

    def masked(text):
        return " ".join(re.sub(_NUMBER, "0", text).split())

    lines = [line for line in shown.splitlines() if not re.match(r"\d+  ", line)]
    parts = [masked(part) for line in lines for part in line.split("...")]
    return bool(re.search(".*?".join(map(re.escape, filter(None, parts))), masked(printed)))


class Reader:
    """`labels` has the true label of each picture by its `sha1`, for a simulated reviewer."""

    def __init__(self, folder, environment, labels=None):
        self.folder, self.labels = folder, labels
        self.environment = os.environ | environment
        self.environment["PATH"] = f"{Path(sys.executable).parent}:{self.environment['PATH']}"

    def follow(self, text):
        """Returns all that was printed. `serve` and `up` keep a terminal of their own until the page ends."""
        everything = ""
        with ExitStack() as terminals:
            for language, code, shown in _BLOCK.findall(text):
                printed = self._start(code, terminals) if _SERVER.match(code) else self._run(language, code)
                print(f"$ {code}{printed}")
                assert shows(printed, shown), f"{code}printed\n{printed}\nbut the page shows\n{shown}"
                everything += printed
        return everything

    def _run(self, language, code):
        program = [sys.executable] if language == "python" else ["bash", "-euo", "pipefail"]
        done = subprocess.run(
            [*program, "-c", code],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, code + done.stdout
        return done.stdout

    def _start(self, code, terminals):
        log = Path(terminals.enter_context(tempfile.TemporaryDirectory())) / "log"
        with log.open("w") as file:
            process = subprocess.Popen(
                ["bash", "-c", f"exec {code}"],
                cwd=self.folder,
                env=self.environment,
                stdout=file,
                stderr=file,
            )

        def stop():
            process.terminate()
            process.wait()

        def address():
            assert process.poll() is None, code + log.read_text()
            return re.search(r"http://\S+", log.read_text())

        terminals.callback(stop)
        url = until(address)[0]
        assert httpx.get(url, trust_env=False, timeout=60).is_success
        if code.startswith("imagepipeline review"):
            self._review(url, name=code.split()[2])
            stop()
        return log.read_text()

    def _review(self, url, name):
        with httpx.Client(trust_env=False, timeout=60) as http:
            page = http.get(url, params={"get": "overview"}).raise_for_status().json()
            changes = [
                {"id": item["id"], "before": None, "after": self.labels[item["sha1"]]}
                for item in page["items"]
                if item["id"] not in page["decisions"]
            ]
            http.post(url, json={"name": name, "changes": changes}).raise_for_status()
