"""Submission, failures, kills and re-attachment, with tasks that start in seconds."""

import os
import signal
import socket
import subprocess
import sys
import sysconfig
import tarfile
import venv
from datetime import UTC, datetime
from pathlib import Path

import pytest
import skein

from imagepipeline.artifacts.runs import Run
from imagepipeline.launch import launch
from imagepipeline.launch.yarn.master import Master
from imagepipeline.launch.yarn.submission import CREDENTIALS
from imagepipeline.spec import Job
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.sources.listing import Listing, table_of
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.documents import read_json
from imagepipeline_data.storage.outputs import Output
from tests.support import cheap_tasks, hadoop
from tests.support.cheap_tasks import task_of

ONE_WORKER = {"worker": {"instances": 1}}


def frozen_run(store, **cluster):
    cluster = {"launcher": "yarn", "environment": {"python": sys.executable}} | cluster
    job = {
        "name": "cheap",
        "source": {"folder": "unused"},
        "code": [cheap_tasks.__file__],
        "cluster": cluster,
    }
    return Run.freeze(store, Job.model_validate(job), datetime.now(UTC), Listing(table_of([])))


def command(run, function):
    return [sys.executable, "-m", "tests.support.cheap_tasks", run.folder.uri, function]


def own_archives(folder):
    """A real pex, and a tar that is laid out as conda-pack's are. Both borrow this interpreter's packages."""
    pex = [sys.executable, "-m", "pex", "--inherit-path=fallback", "--pex-root", folder / "root"]
    subprocess.run([*pex, "-o", folder / "mine.pex"], check=True)
    venv.create(folder / "env", symlinks=True)
    (packages,) = (folder / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    with tarfile.open(folder / "my env.tar.gz", "w:gz") as archive:
        archive.add(folder / "env", ".")
    return str(folder / "mine.pex"), str(folder / "my env.tar.gz")


def test_containers_get_what_the_job_says_and_leave_nothing(store, start, driver, tmp_path):
    pex, tar = own_archives(tmp_path)
    awkward = "a \"b\" 'c' $(touch d) `e` {{F}} <CPS> \\ ż\nsecond line"
    by_host_name = Location(
        f"hdfs://localhost:{hadoop.NAMENODE_PORTS[hadoop.ACTIVE_NAMENODE]}", store.root.path
    )
    run = frozen_run(
        Store(by_host_name),
        application_name="my application",
        queue="gpu",
        env={"SHARED": awkward, "OWN": "cluster's"},
        environment={"archive": pex, "base_python": sys.executable},
        gpu_environment={"archive": tar},
        environment_store=store.root.uri,
        chief={"memory": "1 GiB"},
        worker={
            "instances": 1,
            "memory": "2g",
            "vcores": 2,
            "gpus": 1,
            "node_label": "GPU",
            "env": {"OWN": "worker's"},
        },
    )
    with socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        proxied = {**os.environ, "https_proxy": f"http://127.0.0.1:{dead_proxy.getsockname()[1]}"}
        submitter = start(command(run, "describe"), env=proxied)
        assert "Traceback" not in submitter.finish(0)

    chief, worker = Output.open(task_of(run, "describe").output).summary["processes"]
    assert [each["environ"]["SHARED"] for each in (chief, worker)] == [awkward, awkward]
    assert [each["environ"]["OWN"] for each in (chief, worker)] == ["cluster's", "worker's"]
    assert [each["environ"]["SKEIN_RESOURCE_MEMORY"] for each in (chief, worker)] == ["1024", "2048"]
    assert worker["environ"]["TF_NUM_INTRAOP_THREADS"] == worker["environ"]["IMAGEPIPELINE_CORES"] == "2"
    assert "nodemanager-cpu" in chief["folder"]
    assert "nodemanager-gpu" in worker["folder"]
    assert chief["addresses"] == worker["addresses"]
    assert any(path.startswith(f"{chief['folder']}/pex/") for path in chief["path"])
    assert any(path.startswith(f"{worker['folder']}/environment/lib/") for path in worker["path"])
    for each in (chief, worker):
        assert each["code"].startswith(f"{each['folder']}/shipped/")
        assert "HADOOP_TOKEN_FILE_LOCATION" in each["environ"]
        assert not {"KRB5CCNAME", "KRB5_CONFIG"} & set(each["environ"])
        hadoop.wait_until(
            lambda each=each: not (Path(each["litter"]).exists() or Path(each["folder"]).parent.exists())
        )
    report = driver.application_report(submitter.app_id)
    assert (report.name, report.queue, report.final_status) == (
        "my application describe",
        "root.gpu",
        "SUCCEEDED",
    )
    assert not (task_of(run, "describe").folder / CREDENTIALS).exists()


def test_a_retry_on_another_host_attaches_to_the_live_application(store, start, driver, tmp_path):
    run = frozen_run(store, strategy="parameter_server", ps={"instances": 1}, **ONE_WORKER)
    task = task_of(run, "wait")
    first = start(command(run, "wait"))
    first.wait_for("[chief-0] waiting", "[worker-0] waiting", "[ps-0] waiting")
    first.process.kill()

    colleague = hadoop.ticket("colleague", tmp_path / "ticket")
    for command_line, refusal in [
        (["hdfs", "dfs", "-cat", (task.folder / CREDENTIALS).uri], "Permission denied"),
        (["yarn", "application", "-kill", first.app_id], "cannot perform operation MODIFY_APP"),
    ]:
        assert refusal in subprocess.run(command_line, env=colleague, capture_output=True, text=True).stderr

    (tmp_path / "other-home").mkdir()
    second = start(command(run, "wait"), env={**os.environ, "HOME": str(tmp_path / "other-home")})
    second.wait_for(f"Attaching to {first.app_id}", "chief-0 is container_")
    (store / "go").write_bytes(b"")
    second.finish(0)  # Although the server would have waited for ever.
    everything = driver.get_applications(states=list(skein.model.ApplicationState.values()))
    assert [report.id for report in everything if any(task.key in tag for tag in report.tags)] == [
        first.app_id
    ]
    hadoop.wait_until(lambda: not hadoop.processes_of(first.app_id))


@pytest.mark.parametrize(
    ("number", "moment"), [(signal.SIGINT, "] waiting"), (signal.SIGTERM, "YARN application")]
)
def test_an_interrupt_kills_the_application(store, start, driver, number, moment):
    submitter = start(command(frozen_run(store), "wait"))
    submitter.wait_for(moment)
    submitter.process.send_signal(number)
    assert submitter.process.wait(120) != 0
    assert driver.application_report(submitter.app_id).final_status == "KILLED"
    assert len(hadoop.application_ids(submitter.log)) == 1


def test_an_application_killed_by_a_colleague_whom_the_acls_allow_is_no_success(store, start, tmp_path):
    submitter = start(command(frozen_run(store, acls={"modify_users": ["colleague"]}), "wait"))
    colleague = hadoop.ticket("colleague", tmp_path / "ticket")
    subprocess.run(["yarn", "application", "-kill", submitter.app_id], env=colleague, check=True)
    assert f"Error: {submitter.app_id} was killed" in submitter.finish(1)


def test_a_container_killed_through_skein_fails_the_application_with_no_submitter(store, start, driver):
    run = frozen_run(store, **ONE_WORKER)
    submitter = start(command(run, "wait"))
    submitter.wait_for("[chief-0] waiting", "[worker-0] waiting")
    submitter.process.kill()
    keys, report = (
        read_json(task_of(run, "wait").folder / CREDENTIALS),
        driver.application_report(submitter.app_id),
    )
    security = skein.Security(cert_bytes=keys["certificate"], key_bytes=keys["key"])
    Master(f"{report.host}:{report.port}", report.id, security).kill_container("worker_0")
    hadoop.wait_until(lambda: driver.application_report(report.id).final_status != "UNDEFINED")
    report = driver.application_report(report.id)
    assert report.final_status == "FAILED"
    assert report.diagnostics.startswith("worker-0 was lost")


def test_the_earliest_traceback_is_the_one_reported(store):
    with pytest.raises(RetriableError) as raised:
        launch(task_of(frozen_run(store, **ONE_WORKER), "fail_in_turn"))
    assert str(raised.value).startswith("worker-0")
    assert "in fail_in_turn" in str(raised.value)
    assert "ZeroDivisionError: the first cause" in str(raised.value)
    assert "only a consequence" not in str(raised.value)


def test_a_crash_is_reported_with_its_last_words(store):
    with pytest.raises(RetriableError, match=r"(?s)chief-0 was ended by SIGSEGV.*last words.*in crash"):
        launch(task_of(frozen_run(store), "crash"))


def test_an_interpreter_that_the_nodes_lack_is_named(store):
    with pytest.raises(RetriableError, match="/no/such/python: No such file"):
        launch(task_of(frozen_run(store, environment={"python": "/no/such/python"}), "describe"))


def test_a_container_over_the_schedulers_limit_fails_with_yarns_reason(store):
    with pytest.raises(UserError, match=r"(?s)maximum allowed allocation.*memory"):
        launch(task_of(frozen_run(store, chief={"memory": "20 GiB"}), "describe"))


def test_a_wrong_queue_stops_the_launch_before_anything_is_packed(store):
    with pytest.raises(UserError, match='queue is "defualt"'):
        launch(task_of(frozen_run(store, queue="defualt", environment={}), "describe"))
    assert not (store / "environments").exists()


def test_containers_that_never_fit_together_give_up_in_time(store, driver):
    crowd = {"instances": 2, "memory": "6 GiB", "node_label": "GPU"}
    task = task_of(frozen_run(store, queue="gpu", worker=crowd, wait_minutes=0.2), "describe")
    with pytest.raises(RetriableError, match="had no room for"):
        launch(task)
    assert driver.live_applications(f"imagepipeline-{task.key}") == []
