import logging
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

import imagepipeline
from imagepipeline.artifacts.runs import Run
from imagepipeline.cli import app
from imagepipeline.stages import promote
from tests.support import tiny
from tests.support.exports import RECORDS, assert_holds_no_records, names_in

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def unused_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"http://127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def server(tmp_path):
    address = unused_address()
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", "--workers=1"]
    command += [f"--port={address.rpartition(':')[2]}", f"--backend-store-uri=sqlite:///{tmp_path}/mlflow.db"]
    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True)
    try:
        while True:
            assert process.poll() is None
            try:
                httpx.get(f"{address}/health", timeout=60).raise_for_status()
                break
            except httpx.TransportError:
                time.sleep(0.5)
        yield address
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_runs_versions_and_rollbacks_reach_mlflow_and_an_outage_is_made_up_for(
    server, store, tmp_path, caplog
):
    from mlflow import MlflowClient

    job, client = tiny.write_job(tmp_path), MlflowClient(server, server)

    def run(address, *settings):
        return imagepipeline.run(job, [f"promote.mlflow={address}", *settings], store=store.root.uri)

    def current():
        return client.get_model_version_by_alias("tiny", "current")

    def artifacts_of(version):
        (folder := tmp_path / f"copy-{version.version}").mkdir()
        return Path(client.download_artifacts(version.run_id, "", str(folder)))

    with caplog.at_level(logging.WARNING):
        assert run(unused_address())["version"] == 1
    assert "MLflow was not updated" in caplog.text
    run(server, "train.learning_rate=1e-9")
    assert current().tags["imagepipeline.version"] == "1"

    second = run(server, "train.epochs=7")
    promote.run(Run.open(second["run"]))
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    assert sorted(each.data.tags["imagepipeline.outcome"] for each in runs) == [
        "promoted",
        "promoted",
        "rejected",
    ]
    assert len(client.search_model_versions("name = 'tiny'")) == 2
    logged = client.get_run(current().run_id)
    assert logged.data.metrics["test_balanced_accuracy"] == second["metrics"]["balanced_accuracy"]
    assert logged.data.params["train.epochs"] == "7"
    assert len(client.get_metric_history(logged.info.run_id, "validation_loss")) > 1
    copy = artifacts_of(current())
    assert {"model.onnx", "model.keras", "saved_model", "MODEL_CARD.md"} <= names_in(copy / "model")
    assert_holds_no_records(copy, tmp_path)
    assert str(tmp_path) not in str([each.data.to_dictionary() for each in runs])
    photo, ours = tmp_path / "photos/red/000.jpg", imagepipeline.load("tiny", store=store.root.uri)
    assert imagepipeline.load(copy / "model").predict(photo) == ours.predict(photo)

    CliRunner().invoke(app, ["models", "rollback", "tiny", "--store", store.root.uri], catch_exceptions=False)
    assert current().tags["imagepipeline.version"] == "1"

    assert run(f"{{tracking_uri: '{server}', with_records: true}}", "train.epochs=8")["version"] == 3
    copy = artifacts_of(current())
    assert {"report.html", "suspects.csv", "predictions.csv"} <= names_in(copy)
    assert names_in(copy / "model") >= RECORDS
