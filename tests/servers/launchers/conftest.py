import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="package", autouse=True)
def _loopback_hosts():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("MPI and Ray listen on every interface: use `make test-launchers`")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IMAGEPIPELINE_HOST", "127.0.0.1")
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.delenv("CUDA_VISIBLE_DEVICES")  # The launchers hand out numbers of cards.
        yield


@pytest.fixture
def local():
    pass


@pytest.fixture
def mpi(monkeypatch):
    for name in (
        "OMPI_ALLOW_RUN_AS_ROOT",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
        "OMPI_MCA_rmaps_base_oversubscribe",
    ):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("OMPI_MCA_oob_tcp_if_include", "lo")


@contextmanager
def daemon(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "Slurm did not start"
        time.sleep(0.2)


@pytest.fixture(scope="package")
def slurm_configuration():
    """A one-node cluster. Its folder has a short path, which sockets need."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as daemons:
        folder = Path(scratch)
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o600)
        (folder / "gres.conf").write_text(
            "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n"
        )  # Any devices do.
        configuration = folder / "slurm.conf"
        configuration.write_text(
            f"""
            ClusterName=test
            SlurmctldHost={socket.gethostname().partition(".")[0]}(127.0.0.1)
            SlurmUser=root
            AuthInfo=socket={folder}/munge
            CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
            ProctrackType=proctrack/linuxproc
            SelectType=select/cons_tres
            SlurmdParameters=config_overrides
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool
            SlurmctldPidFile={folder}/controller.pid
            SlurmdPidFile={folder}/node.pid
            NodeName=node NodeAddr=127.0.0.1 NodeHostname=localhost CPUs=8 RealMemory=16000 Gres=gpu:2
            GresTypes=gpu
            PartitionName=all Nodes=ALL Default=YES
            """
        )
        sbin = f"{os.environ['PATH']}:/usr/sbin"
        files = [f"--{name}={folder}/{file}" for name, file in MUNGE_FILES.items()]
        daemons.enter_context(daemon(shutil.which("munged", path=sbin), "--foreground", "--force", *files))
        wait_for((folder / "munge").exists)
        daemons.enter_context(daemon(shutil.which("slurmctld", path=sbin), "-D", "-f", configuration))
        daemons.enter_context(
            daemon(shutil.which("slurmd", path=sbin), "-D", "-N", "node", "-f", configuration)
        )
        environment = os.environ | {"SLURM_CONF": str(configuration)}
        wait_for(
            lambda: (
                subprocess.run(["sinfo", "-ho%t"], env=environment, capture_output=True).stdout == b"idle\n"
            )
        )
        yield configuration


MUNGE_FILES = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}


@pytest.fixture
def slurm(slurm_configuration, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm_configuration))


@pytest.fixture(scope="package")
def ray(tmp_path_factory):
    """Without all of this, Ray 2.61 reaches for a public DNS address and for cloud metadata servers."""
    home = tmp_path_factory.mktemp("ray-home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray

        ray.init(
            num_cpus=4,
            num_gpus=2,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            object_store_memory=100 << 20,
        )
        yield
        ray.shutdown()
