import importlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import imagepipeline
from imagepipeline import RetriableError
from imagepipeline.artifacts.runs import Run
from imagepipeline.comparing.compare import compare_candidates
from imagepipeline.launch import LaunchSpec, launch
from imagepipeline.spec.cluster import ROLES
from imagepipeline_data.storage.outputs import Output
from tests.support import collages, tiny

LAUNCH = """
import sys
from imagepipeline.launch import LaunchSpec, launch
launch(LaunchSpec.from_json(sys.argv[1]))
"""
STARTERS = ["local", "mpi", "slurm", "ray"]
HOST_MAP = """\
# host:port      GPUs  device ids
127.0.0.1:7102   2     1,3          # two of its four

127.0.0.1:7101   1     0   master
127.0.0.1:7103   0
"""


@pytest.fixture
def launcher(request):
    request.getfixturevalue(request.param)
    return request.param


@pytest.fixture
def task_of(tmp_path, store):
    def make(errand, launcher, cluster=None, **arguments):
        cluster = {
            "launcher": launcher,
            **(cluster or {"worker": {"instances": 2, "env": {"GREETING": "a b"}}}),
        }
        run = imagepipeline.run(
            tiny.write_job(tmp_path, cluster=cluster), store=store.root.uri, until="ingest"
        )["run"]
        (tmp_path / "pids").mkdir()
        arguments["pids"] = str(tmp_path / "pids")
        return LaunchSpec(
            "train", f"tests.servers.launchers.errands:{errand}", Run.open(run), store / "out", arguments
        )

    return make


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def pids(tmp_path):
    return [int(text) for file in (tmp_path / "pids").iterdir() if (text := file.read_text())]


def all_end(tmp_path, count=3):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert len(pids(tmp_path)) == count
    wait_for(lambda: not any(map(is_running, pids(tmp_path))))


@pytest.mark.parametrize("launcher", STARTERS, indirect=True)
def test_each_process_finds_its_role_and_its_peers(task_of, launcher):
    launch(task := task_of("roll_call", launcher))
    everyone = Output.open(task.output).summary["everyone"]
    assert [(each["name"], each["greeting"]) for each in everyone] == [
        ("chief-0", None),
        ("worker-0", "a b"),
        ("worker-1", "a b"),
    ]
    assert len({each["pid"] for each in everyone}) == 3
    assert len({json.dumps(each["addresses"]) for each in everyone}) == 1


@pytest.mark.parametrize("how", ["raises", "killed"])
@pytest.mark.parametrize("launcher", STARTERS, indirect=True)
def test_when_one_rank_fails_all_stop_and_it_is_named(task_of, launcher, how, tmp_path):
    with pytest.raises(RetriableError, match=r"^worker-1 \(rank 2\)") as failure:
        launch(task_of("last_rank_fails", launcher, how=how))
    assert ("ZeroDivisionError: the real cause" in str(failure.value)) == (how == "raises")
    all_end(tmp_path)


@pytest.mark.parametrize(
    ("recovers", "cause"), [(False, "beyond train.stall_seconds"), (True, "ended with status -11")]
)
def test_a_crash_during_a_stall_is_reported_as_the_stall_and_leaves_no_temporary_folder(
    task_of, recovers, cause, tmp_path
):
    with pytest.raises(RetriableError, match=cause):
        launch(task_of("crashes_after_a_stall", "local", {"worker": {"instances": 1}}, recovers=recovers))
    assert [Path(file.read_text()).exists() for file in (tmp_path / "pids").iterdir()] == [False, False]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("launcher", STARTERS[:3], indirect=True)
def test_no_process_outlives_its_launcher_and_ctrl_c_leaves_time_to_save(task_of, launcher, stop, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", LAUNCH, task_of("wait_for_ever", launcher).to_json()]
    ) as submitter:
        wait_for(lambda: len(pids(tmp_path)) == 3)
        submitter.send_signal(stop)
    all_end(tmp_path)
    assert (tmp_path / "checkpoint").exists() == (stop == signal.SIGINT)


TWO_GPU_WORKERS = {
    "strategy": "parameter_server",
    "ps": {"instances": 1},
    "worker": {"instances": 2, "gpus": 1, "vcores": 1, "memory": "1 GiB"},
}


def resources(tmp_path, variable):
    return {file.name: json.loads(file.read_text())[variable] for file in (tmp_path / "pids").iterdir()}


def assert_only_workers_have_cards_and_each_its_own(tmp_path):
    cards = resources(tmp_path, "CUDA_VISIBLE_DEVICES")
    assert (cards["chief-0"], cards["ps-0"], {cards["worker-0"], cards["worker-1"]}) == ("", "", {"0", "1"})


@pytest.mark.parametrize("launcher", STARTERS, indirect=True)
def test_two_cards_serve_two_gpu_workers_beside_roles_that_need_none(task_of, launcher, tmp_path):
    launch(replace(task_of("note_resources", launcher, TWO_GPU_WORKERS), roles=ROLES))
    assert_only_workers_have_cards_and_each_its_own(tmp_path)
    if launcher == "ray":  # It reserves cores, and enforces nothing.
        assert set(resources(tmp_path, "cores").values()) == {1}
    if launcher == "slurm":
        jobs = resources(tmp_path, "SLURM_JOB_ID")
        for name, memory in (("worker-0", b"1G"), ("chief-0", b"4G")):
            assert b"MinMemoryCPU=" + memory in subprocess.check_output(
                ["scontrol", "show", "job", jobs[name]]
            )


def test_when_one_roles_slurm_job_fails_the_others_leave_the_queue(task_of, slurm, tmp_path):
    with pytest.raises(RetriableError, match="worker-1"):
        launch(replace(task_of("last_rank_fails", "slurm", TWO_GPU_WORKERS, how="killed"), roles=ROLES))
    all_end(tmp_path, 4)
    wait_for(lambda: not subprocess.check_output(["squeue", "--noheader"]))


def test_roles_share_the_gpus_of_one_slurm_allocation(task_of, slurm, tmp_path):
    task = replace(task_of("note_resources", "slurm", TWO_GPU_WORKERS), roles=ROLES)
    allocation = ["salloc", "--ntasks=4", "--gpus=2", "--mem=8G"]
    subprocess.run([*allocation, sys.executable, "-c", LAUNCH, task.to_json()], check=True, timeout=90)
    assert_only_workers_have_cards_and_each_its_own(tmp_path)


def launch_by_hand(task, starts):
    """Starts a worker for each pair of arguments and environment, as a user would on each host."""
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        launched = pool.submit(launch, task)
        wait_for((task.folder / "task.json").exists)
        workers = [
            stack.enter_context(
                subprocess.Popen(tiny.command("worker", task.folder, *arguments), env=os.environ | variables)
            )
            for arguments, variables in starts
        ]
        return launched.exception(), [worker.wait(timeout=90) for worker in workers]


def host_map_task(task_of, tmp_path, errand, **arguments):
    (tmp_path / "hosts.txt").write_text(HOST_MAP)
    starts = [(["--host", f"127.0.0.1:{port}"], {}) for port in (7101, 7102, 7103)]
    return task_of(errand, "manual", {"hosts": "hosts.txt"}, **arguments), starts


def test_a_host_map_gives_roles_ports_and_devices(task_of, tmp_path):
    task, starts = host_map_task(task_of, tmp_path, "roll_call")
    assert launch_by_hand(task, starts) == (None, [0, 0, 0])
    everyone = Output.open(task.output).summary["everyone"]
    assert [each["devices"] for each in everyone] == ["0", "1,3", ""]
    assert everyone[0]["addresses"] == {
        "chief": ["127.0.0.1:7101"],
        "worker": ["127.0.0.1:7102", "127.0.0.1:7103"],
    }


def test_workers_started_by_hand_stop_when_one_is_killed(task_of, tmp_path):
    error, statuses = launch_by_hand(*host_map_task(task_of, tmp_path, "last_rank_fails", how="killed"))
    assert str(error).startswith("worker-1 (rank 2)")
    assert statuses == [1, 1, -signal.SIGKILL]


def test_tf_config_gives_the_role(task_of):
    cluster = {"chief": ["127.0.0.1:7101"], "worker": ["127.0.0.1:7102", "127.0.0.1:7103"]}
    roles = [("worker", 1), ("chief", 0), ("worker", 0)]
    starts = [
        ([], {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": role, "index": at}})})
        for role, at in roles
    ]
    assert launch_by_hand(task := task_of("roll_call", "manual"), starts) == (None, [0, 0, 0])
    assert [each["addresses"] for each in Output.open(task.output).summary["everyone"]] == [cluster] * 3


@pytest.mark.parametrize("launcher", STARTERS[1:], indirect=True)
@pytest.mark.parametrize(
    "pictures", [tiny, *[collages] * bool(os.environ.get("EVERY_WAY"))], ids=lambda each: each.__name__
)
def test_two_ranks_train_a_whole_model(launcher, pictures, tmp_path, store):
    job = pictures.write_job(
        tmp_path, frozen=False, cluster={"launcher": launcher, "worker": {"instances": 1}}
    )
    result = imagepipeline.run(job, ["train.epochs=2"], store=store.root.uri, until="train")
    history = json.loads((Run.open(result["run"]).output("train") / "history.json").read_bytes())
    assert history["epochs"][-1]["validation_accuracy"] >= 0.9
    assert len(result["training"]["devices"]) == 2


@pytest.mark.parametrize("launcher", ["slurm"], indirect=True)
def test_compare_trains_scores_and_times_through_the_launcher(launcher, tmp_path, store, monkeypatch):
    module, launched = importlib.import_module(f"imagepipeline.launch.{launcher}"), []
    real = module.launch
    monkeypatch.setattr(module, "launch", lambda task: launched.append(len(task.members)) or real(task))
    job = tiny.write_job(tmp_path, cluster={"launcher": launcher, "worker": {"instances": 1}})
    outcome, _ = compare_candidates(str(job), [], ["train.seed=1"], None, store)
    assert launched == [2, 2, 1] and outcome.rows[0].standing.score > 0.9
