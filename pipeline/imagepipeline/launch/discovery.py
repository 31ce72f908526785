"""How a launched process finds its role: from `TF_CONFIG`, Slurm, MPI or a host map."""

import json
import os
import socket

from imagepipeline.launch.devices import visible_devices
from imagepipeline.launch.hostmap import Host, read_hosts
from imagepipeline.launch.supervision import wait_until
from imagepipeline.launch.task import Task
from imagepipeline.launch.topology import Topology
from imagepipeline_data.errors import UserError, did_you_mean
from imagepipeline_data.storage.documents import encode_json, read_json

HOST_VARIABLE = "IMAGEPIPELINE_HOST"
"""The name by which peers reach this process, and its line in a host map. The default is the host's name."""

# The variables for size, rank, and rank on this host. MPI comes first, since `mpirun` starts its
# daemons through `srun`. A plain `sbatch` script sees SLURM_PROCID too, but only `srun` sets the step's size.
_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"),
    ("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"),
)


def find_topology(task: Task) -> Topology:
    """Finds this process's role and restricts it to its own GPUs. Call it before importing TensorFlow."""
    ranks = next((names for names in _RANK_VARIABLES if names[0] in os.environ), None)
    # The local launcher sets TF_CONFIG, and may itself be running inside a Slurm step.
    if "TF_CONFIG" in os.environ and not (ranks and task.run.job.cluster.launcher in ("mpi", "slurm")):
        return _from_tf_config(task)
    hosts = hosts_of(task)
    if ranks:
        size, rank, local_rank = (int(os.environ.get(name, 0)) for name in ranks)
        if size != len(task.members):
            raise UserError(f"{ranks[0]} is {size}, but {task.name} takes {len(task.members)} processes.")
        allotted = ranks[0].startswith("SLURM")  # Slurm shows each task its own GPUs.
        if not (hosts or allotted) and (gpus := task.run.job.cluster.role(task.members[rank].role).gpus):
            os.environ.update(visible_devices(range(local_rank * gpus, (local_rank + 1) * gpus)))
    elif hosts:
        rank = _own_line(hosts)
    else:
        raise UserError(
            "No role was found. Start this with srun or mpirun, or set TF_CONFIG or cluster.hosts."
        )
    if hosts and (devices := hosts[rank].devices) is not None:
        os.environ.update(visible_devices(devices))
    return meet(task, rank, hosts[rank] if hosts else None)


def hosts_of(task: Task) -> list[Host]:
    """The host map's line for each member. Roles that have no part in the task come last, and stay idle."""
    path = task.run.job.cluster.hosts
    return read_hosts(path)[: len(task.members)] if path else []


def meet(task: Task, rank: int, host: Host | None = None) -> Topology:
    """Leaves this process's address in the store, and waits for everybody else's."""
    name = host.name if host else own_host()
    files = [task.folder / f"addresses/{number}.json" for number in range(len(task.members))]
    try:
        reserved = socket.create_server((name, (host and host.port) or 0))
    except OSError as error:
        raise UserError(
            f'Cannot listen as "{name}": {error}. Correct cluster.hosts or {HOST_VARIABLE}.'
        ) from None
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


def _from_tf_config(task: Task) -> Topology:
    try:
        topology = Topology.from_tf_config(json.loads(os.environ["TF_CONFIG"]))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"TF_CONFIG must be JSON with `cluster` and `task`, and is not: {error!r}") from None
    given = {role: len(addresses) for role, addresses in topology.addresses.items() if addresses}
    if given != task.instances:
        raise UserError(f"TF_CONFIG describes the processes {given}, but {task.name} takes {task.instances}.")
    return topology
