"""A process on a node of 64 cores, with the files that the kernel gives it in each kind of container."""

import json
import os
import subprocess
import sys

import pytest

from imagepipeline_data import cores
from imagepipeline_data.beam.runner import Runner
from imagepipeline_data.beam.settings import PreprocessSettings
from imagepipeline_data.errors import UserError

V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw,nsdelegate"
THREADS_OF_THE_LIBRARIES = """
import json, os
os.sched_getaffinity = lambda _: range(64)
from imagepipeline.startup import tune_process
tune_process()
import pyarrow, scipy.linalg, threadpoolctl
pools = {each["num_threads"] for each in threadpoolctl.threadpool_info()}
print(json.dumps([*pools, pyarrow.cpu_count(), os.environ["TF_NUM_INTRAOP_THREADS"]]))
"""


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cores, "_PROC", tmp_path)
    monkeypatch.delenv(cores.CORES_VARIABLE, raising=False)
    return tmp_path


@pytest.mark.parametrize(
    ("membership", "root", "system", "files", "expected"),
    [
        ("0::/", "/", V2, {"cpu.max": "100000 100000"}, 1),
        ("0::/", "/", V2, {"cpu.max": "max 100000"}, 64),
        ("0::/", "/", V2, {"cpu.max": "10000 100000"}, 1),
        ("0::/", "/", V2, {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/a", "/", V2, {"pod/a/cpu.max": "800000 100000", "pod/cpu.max": "250000 100000"}, 3),
        ("0::/pod/a", "/", V2, {"pod/b/cpu.max": "100000 100000"}, 64),
        ("3:cpu,cpuacct:/docker/a\n0::/", "/docker/a", V1, v1_quota(".", 200000), 2),
        ("3:cpu,cpuacct:/yarn/a", "/", V1, v1_quota("yarn/a", 400000) | v1_quota("yarn", -1), 4),
        ("3:cpu,cpuacct:/", "/", V1, v1_quota(".", -1), 64),
    ],
)
def test_a_quota_bounds_the_cores(node, membership, root, system, files, expected):
    (node / "cgroup").write_text(f"4:memory:/other\n{membership}\n")
    mounts = ["1 0 8:1 / / rw - ext4 /dev/sda1 rw", f"2 1 0:3 {root} {node}/fs rw shared:9 - {system}"]
    (node / "mountinfo").write_text("\n".join(mounts))
    for name, text in files.items():
        (node / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        (node / "fs" / name).write_text(f"{text}\n")
    assert Runner.from_settings(PreprocessSettings()).workers == expected
    assert bool(cores.own_thread_variables()) == (expected < 64)


def test_a_reservation_bounds_the_cores_where_nothing_enforces_it(node, monkeypatch):
    assert cores.usable_cores() == 64
    monkeypatch.setenv(cores.CORES_VARIABLE, "4")
    assert cores.usable_cores() == 4
    monkeypatch.setenv(cores.CORES_VARIABLE, "500m")
    with pytest.raises(UserError, match='IMAGEPIPELINE_CORES is "500m"'):
        cores.usable_cores()


def test_the_libraries_keep_to_the_usable_cores_whether_loaded_before_or_after():
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    environment[cores.CORES_VARIABLE] = "1"
    printed = subprocess.check_output([sys.executable, "-c", THREADS_OF_THE_LIBRARIES], env=environment)
    assert json.loads(printed) == [1, 1, "1"]
