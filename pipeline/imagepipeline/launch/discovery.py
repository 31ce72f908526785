"""How a launched process finds its role: from `TF_CONFIG`, Slurm, MPI or a host map."""

import json
import os
import socket
import sys

from imagepipeline.launch.devices import own_gpus, visible_devices
from imagepipeline.launch.failures import record_failure
from imagepipeline.launch.hostmap import Host, read_hosts
from imagepipeline.launch.supervision import wait_until
from imagepipeline.launch.task import LaunchSpec
from imagepipeline.launch.topology import Topology
from imagepipeline.startup import remove_own_tmpdir
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.storage.documents import encode_json, read_json

HOST_VARIABLE = "IMAGEPIPELINE_HOST"
"""The name by which peers reach this process, and its line in a host map. The default is the host's name."""

FIRST_RANK_VARIABLE = "IMAGEPIPELINE_FIRST_RANK"
"""What rank 0 stands for, where several commands each start a part of a task."""
_RESTARTED_VARIABLE = "IMAGEPIPELINE_RESTARTED"

# The variables for size and rank. MPI comes first, since `mpirun` starts its daemons through `srun`.
# A plain `sbatch` script sees SLURM_PROCID too, but only `srun` sets the step's size.
_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
    ("PMI_SIZE", "PMI_RANK"),
)


def find_topology(task: LaunchSpec) -> Topology:
    """Finds this process's role, and gives it that role's variables and GPUs. Call it before TensorFlow.

    The dynamic loader reads variables such as LD_LIBRARY_PATH only when a process starts. So if the role
    brings new ones, this program starts again with them.
    """
    cluster = task.run.job.cluster
    if cluster.launcher in ("local", "yarn") or os.environ.pop(_RESTARTED_VARIABLE, ""):
        return _from_tf_config(task)
    ranks = next((names for names in _RANK_VARIABLES if names[0] in os.environ), None)
    if "TF_CONFIG" in os.environ and not (ranks and cluster.launcher in ("mpi", "slurm")):
        topology, host = _from_tf_config(task), None
    else:
        hosts = hosts_of(task)
        rank = _own_rank(task, ranks, hosts)
        host = hosts[rank] if hosts else None
        topology = meet(task, rank, host)
    variables = cluster.variables(topology.role)
    is_new = not variables.items() <= os.environ.items()
    os.environ.update(
        variables | _gpus_of(task, topology, host, is_slurm=bool(ranks and "SLURM" in ranks[0]))
    )
    if is_new:
        os.environ.update({"TF_CONFIG": json.dumps(topology.tf_config()), _RESTARTED_VARIABLE: "1"})
        remove_own_tmpdir()
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    return topology


def _own_rank(task: LaunchSpec, ranks: tuple[str, str] | None, hosts: list[Host]) -> int:
    if ranks:
        size, rank = (int(os.environ.get(name, 0)) for name in ranks)
        if FIRST_RANK_VARIABLE not in os.environ and size != len(task.members):
            raise UserError(f"{ranks[0]} is {size}, but {task.name} takes {len(task.members)} processes.")
        return int(os.environ.get(FIRST_RANK_VARIABLE, 0)) + rank
    if not hosts:
        raise UserError(
            "No role was found. Start this with srun or mpirun, or set TF_CONFIG or cluster.hosts."
        )
    return _own_line(hosts)


def _gpus_of(task: LaunchSpec, topology: Topology, host: Host | None, *, is_slurm: bool) -> dict[str, str]:
    cluster = task.run.job.cluster
    if host and host.devices is not None:
        return visible_devices(host.devices, {**os.environ, **cluster.env})
    gpus, shown = cluster.role(topology.role).gpus, os.environ.get("CUDA_VISIBLE_DEVICES", "")
    is_chosen_by_hand = cluster.launcher == "manual" and shown and len(shown.split(",")) == gpus
    if is_chosen_by_hand or (is_slurm and gpus):  # Slurm shows each task its own.
        return {}
    hosts = {each.name: topology.addresses[each.role][each.index].rpartition(":")[0] for each in task.members}
    earlier = task.members[: list(hosts).index(topology.name)]
    return own_gpus(
        cluster, topology.role, [each.role for each in earlier if hosts[each.name] == hosts[topology.name]]
    )


def hosts_of(task: LaunchSpec) -> list[Host]:
    """The host map's line for each member. Roles that have no part in the task come last, and stay idle."""
    path = task.run.job.cluster.hosts
    return read_hosts(path)[: len(task.members)] if path else []


def meet(task: LaunchSpec, rank: int, host: Host | None = None) -> Topology:
    """Leaves this process's address in the store, and waits for everybody else's."""
    name = host.name if host else own_host()
    files = [task.folder / f"addresses/{number}.json" for number in range(len(task.members))]
    try:
        reserved = socket.create_server((name, (host and host.port) or 0))
    except OSError as error:
        mistake = UserError(f'Cannot listen as "{name}": {error}. Correct cluster.hosts or {HOST_VARIABLE}.')
        record_failure(task, task.members[rank].name, mistake)
        raise mistake from None
    with reserved:
        if not task.run.store.write_once(
            files[rank], encode_json({"address": f"{name}:{reserved.getsockname()[1]}"})
        ):
            raise UserError(f"Rank {rank} of {task.name} was already started. Start each rank once.")
        wait_until(lambda: all(file.exists() for file in files))
    return Topology.of_all(task.members, [read_json(file)["address"] for file in files])[rank]


def own_host() -> str:
    return os.environ.get(HOST_VARIABLE) or socket.gethostname()


def _own_line(hosts: list[Host]) -> int:
    own = own_host()
    lines = [rank for rank, host in enumerate(hosts) if own in (host.label, host.name)]
    if len(lines) != 1:
        raise UserError(
            f'"{own}" matches {len(lines)} lines of cluster.hosts that this task uses. Choose with '
            f"--host HOST:PORT. {did_you_mean(own, [host.label for host in hosts])}"
        )
    return lines[0]


def _from_tf_config(task: LaunchSpec) -> Topology:
    try:
        topology = Topology.from_tf_config(json.loads(os.environ["TF_CONFIG"]))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"TF_CONFIG must be JSON with `cluster` and `task`, and is not: {error!r}") from None
    given = {role: len(addresses) for role, addresses in topology.addresses.items() if addresses}
    if given != task.instances:
        raise UserError(f"TF_CONFIG describes the processes {given}, but {task.name} takes {task.instances}.")
    return topology
