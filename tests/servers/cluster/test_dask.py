"""Beam's Dask runner in containers. The DAG's test shows it giving the dataset of a local run."""

import socket
import ssl
import sys

import pytest
from distributed import LocalCluster

import imagepipeline
from imagepipeline.launch.yarn.dask import dask_runner
from imagepipeline.spec import load_job
from imagepipeline.stages.ingest import ingest
from imagepipeline_data.beam.decoding import decode_missing
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.pictures import picture_cache
from tests.support import hadoop, tiny

ON_YARN = {"launcher": "yarn", "preprocess_environment": {"python": sys.executable}}


def greeting_for_a_stranger(address):
    """A Dask scheduler speaks first, but only to a client that it accepts."""
    host, port = address.removeprefix("tls://").split(":")
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with context.wrap_socket(socket.create_connection((host, int(port)))) as stream:
            return stream.recv(1)
    except (ssl.SSLError, ConnectionError):
        return b""


def test_workers_shut_out_strangers_survive_a_kill_and_report_their_applications_end(store, driver, tmp_path):
    run, _ = ingest(load_job(str(tiny.write_job(tmp_path, cluster=ON_YARN))), store)
    pictures, recipe = run.pictures(), run.job.image
    with pytest.raises(RetriableError, match="was killed"), dask_runner(run) as runner:
        address = runner.options[0].partition("=")[2]
        assert address.startswith("tls://")
        assert greeting_for_a_stranger(address) == b""

        (report,) = driver.get_applications(name="tiny preprocess")
        (worker,) = hadoop.processes_of(report.id, "worker_0")
        worker.kill()
        assert decode_missing(store, pictures, recipe, lambda: runner).count == 240
        assert not len(picture_cache(store, recipe).missing(pictures["sha1"]))

        driver.kill_application(report.id)
        decode_missing(store, pictures, Recipe(size=24), lambda: runner)


def test_pictures_that_only_the_submitter_sees_are_decoded_there(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # /proc/self/cwd is another folder in each container.
    cluster = ON_YARN | {"preprocess": {"instances": 1}}
    job = tiny.write_job(tmp_path, source={"folder": "/proc/self/cwd/photos"}, cluster=cluster)
    run, _ = ingest(load_job(str(job)), store)
    with dask_runner(run) as runner:
        assert runner.name is None


def test_a_users_own_dask_cluster_is_a_setting(tmp_path):
    job = tiny.write_job(tmp_path)
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as own:
        options = f"preprocess.options=[--dask_client_address={own.scheduler_address}]"
        overrides = ["preprocess.runner=DaskRunner", options]
        result = imagepipeline.run(job, overrides, store=tmp_path / "store", until="preprocess")
        assert own.workers[0].state.executed_count
    assert result["dataset"]["images"] == 240
