"""`imagepipeline serve` in a process of its own, from an environment with only the `serve` extra."""

import base64
import json
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

DEPLOYED = Path(__file__).parents[2] / ".cache/deployed"


def body_of(*files):
    return {"instances": [{"image": base64.b64encode(file).decode()} for file in files]}


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    name: str
    log: Path

    def get(self, path, **options):
        return httpx.get(self.url + path, trust_env=False, **options)

    def post(self, **options):
        return httpx.post(f"{self.url}/v1/models/{self.name}:predict", trust_env=False, timeout=60, **options)

    def predict(self, *files):
        return self.post(json=body_of(*files)).raise_for_status().json()

    def metric(self, name):
        lines = self.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def wait_for(self, name, value):
        deadline = time.monotonic() + 60
        while self.metric(f"imagepipeline_{name} ") != value:
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)


@contextmanager
def serving(folder, *arguments, python=DEPLOYED / "server/bin/python"):
    command = [python, "-m", "imagepipeline", "serve", *map(str, arguments), "--port=0", "--json"]
    with (log := folder / "serve.log").open("w") as errors:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
    with process:
        try:
            line = process.stdout.readline()
            assert line, log.read_text()
            facts = json.loads(line)
            yield Server(process, facts["url"], facts["name"], log)
        finally:
            process.terminate()
