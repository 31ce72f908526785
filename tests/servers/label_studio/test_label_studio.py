"""`pick`'s tasks go into a real Label Studio, and each kind of export comes back as labels."""

import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

import imagepipeline
from imagepipeline.artifacts.runs import Run
from imagepipeline.cli import app
from imagepipeline_data.dataset import Dataset
from tests.support import tiny

PROGRAM = Path(__file__).parents[3] / ".cache/label-studio/bin/label-studio"
TOKEN = "0123456789abcdef"
SETTINGS = {
    "COLLECT_ANALYTICS": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "LATEST_VERSION_CHECK": "false",
    "LOCAL_FILES_SERVING_ENABLED": "true",
}


@pytest.fixture
def studio(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    (home := tmp_path / "studio").mkdir()
    command = [PROGRAM, "start", "--no-browser", "--internal-host=127.0.0.1", f"--port={port}"]
    command += ["--username=a@example.org", "--password=only-for-this-test", f"--user-token={TOKEN}"]
    command += ["--enable-legacy-api-token", f"--data-dir={home}"]
    settings = {f"LABEL_STUDIO_{name}": value for name, value in SETTINGS.items()}
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", **settings}
    process = subprocess.Popen(command, cwd=home, env=environment, start_new_session=True)
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        headers={"Authorization": f"Token {TOKEN}"},
        timeout=120,
        trust_env=False,
        event_hooks={"response": [lambda reply: reply.is_success or pytest.fail(reply.read().decode())]},
    )
    try:
        yield process, client
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def once_it_answers(process, client):
    while True:
        assert process.poll() is None
        try:
            client.get("/health/")
            return client
        except httpx.TransportError:
            time.sleep(0.5)


def test_picked_tasks_show_their_pictures_and_predictions_and_every_export_trains(studio, store, tmp_path):
    job, names = tiny.write_job(tmp_path), ['source.rename={blue: "sky & sea"}']
    imagepipeline.run(job, names, store=store.root.uri, until="train")
    (pool := tmp_path / "pool").mkdir()
    for number in range(500, 504):
        for colour in ("red", "blue"):
            tiny.picture(colour, number).save(pool / f"{colour} é&#{number}+.jpg")
    arguments = ["pick", "tiny", pool, "--count=8", f"--out={tmp_path}/tasks.json", f"--store={store.root}"]
    picked = json.loads(CliRunner().invoke(app, [*map(str, arguments), "--json"]).stdout)

    server = once_it_answers(*studio)
    project = server.post("/api/projects/", json={"title": "tiny", "label_config": picked["label_config"]})
    project = project.json()["id"]
    server.post("/api/storages/localfiles/", json={"project": project, "path": str(pool), "title": "pool"})
    with Path(picked["out"]).open("rb") as file:
        imported = server.post(f"/api/projects/{project}/import", files={"file": file}).json()
    assert imported["task_count"] == imported["prediction_count"] == 8

    tasks = server.get("/api/tasks/", params={"project": project, "fields": "all"}).json()["tasks"]
    expected = {}
    for at, task in enumerate(tasks):
        key, [result] = task["data"]["key"], task["predictions"][0]["result"]
        assert server.get(task["data"]["image"]).content == (pool / key).read_bytes()
        assert result["value"]["choices"] == ["red" if key.startswith("red") else "sky & sea"]
        if at == 0:  # Left undone, so its prediction must not count.
            continue
        if at == 1:
            server.post(f"/api/tasks/{task['id']}/annotations/", json={"result": [], "was_cancelled": True})
            continue
        if at == 2:
            result["value"]["choices"] = ["green"]
        server.post(f"/api/tasks/{task['id']}/annotations/", json={"result": [result]})
        [expected[key]] = result["value"]["choices"]

    for kind, name in {"JSON": "export.json", "JSON_MIN": "min.json", "CSV": "export.csv"}.items():
        parameters = {"exportType": kind, "download_all_tasks": "true"}
        export = tmp_path / name
        export.write_bytes(server.get(f"/api/projects/{project}/export", params=parameters).content)

        settings = [*names, f"source.corrections={export}"]
        run = Run.open(imagepipeline.run(job, settings, store=store.root.uri, until="preprocess")["run"])
        rows = Dataset.open(run.output("preprocess")).manifest(["key", "label", "split"]).to_pylist()
        added = {row["key"]: (row["label"], row["split"]) for row in rows if "é" in row["key"]}
        assert added == {key: (label, "train") for key, label in expected.items()} and not run.warnings, kind

        alone = Run.open(
            imagepipeline.run(export, ["name=alone"], store=store.root.uri, until="ingest")["run"]
        )
        rows = alone.pictures(["uri", "label"]).to_pylist()
        assert {Path(row["uri"]).name: row["label"] for row in rows} == expected, kind
