"""A host map: one line for each process, as `HOST[:PORT] [GPU COUNT] [DEVICE IDS] [master]`."""

import re
from dataclasses import dataclass

from imagepipeline.spec import Job, parse_job
from imagepipeline.spec.cluster import ROLES
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location

_LINE = re.compile(
    r"(?P<host>[\w.-]+)(?::(?P<port>\d+))?(?:\s+(?P<gpus>\d+)(?:\s+(?P<ids>\d+(?:\s*,\s*\d+)*))?)?(?:\s+(?P<master>master))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Host:
    name: str
    port: int | None
    devices: tuple[int, ...] | None
    """None leaves the process whatever GPUs it has."""

    @property
    def label(self) -> str:
        return f"{self.name}:{self.port}" if self.port else self.name


def read_hosts(path: str) -> list[Host]:
    """The master first, and then the others as they are listed. That is the order of their ranks."""
    file = Location.parse(path)
    if not file.exists():
        raise UserError(f"cluster.hosts names {file}, which does not exist.")
    hosts: list[Host] = []
    masters = 0
    for number, line in enumerate(file.read_bytes().decode("utf-8-sig", "replace").splitlines(), start=1):
        if not (text := line.partition("#")[0].strip()):
            continue
        if not (match := _LINE.fullmatch(text)):
            raise UserError(
                f'{file}, line {number}: cannot read "{text}". Write it as "gpu1:2222 2 0,1 master".'
            )
        gpus = int(match["gpus"]) if match["gpus"] else None
        devices = tuple(map(int, match["ids"].split(","))) if match["ids"] else tuple(range(gpus or 0))
        if len(devices) != (gpus or 0):
            raise UserError(
                f"{file}, line {number}: the GPU count is {gpus}, but {len(devices)} device ids follow."
            )
        host = Host(
            match["host"], int(match["port"]) if match["port"] else None, None if gpus is None else devices
        )
        masters += bool(match["master"])
        hosts.insert(0 if match["master"] else len(hosts), host)
    if masters > 1 or not hosts:
        raise UserError(
            f"{file} lists {len(hosts)} hosts and {masters} masters. List one or more, and one master."
        )
    return hosts


def with_host_map(job: Job) -> Job:
    """Makes a worker of each line that no other role takes, unless the job counts its workers itself."""
    cluster = job.cluster
    if not cluster.hosts:
        return job
    if cluster.launcher not in ("manual", "mpi", "slurm"):
        raise UserError(
            f"cluster.hosts goes with the launchers manual, mpi and slurm, not with {cluster.launcher}."
        )
    lines = len(read_hosts(cluster.hosts))
    processes = sum(map(cluster.instances, ROLES))
    if lines < processes or (lines > processes and cluster.worker.instances is not None):
        raise UserError(
            f"cluster.hosts lists {lines} processes, but the roles' instances add up to {processes}. "
            "Give one line for each process."
        )
    workers = cluster.instances("worker") + lines - processes
    checked = parse_job(job.model_dump(mode="json"), [f"cluster.worker.instances={workers}"])
    return job.model_copy(update={"cluster": checked.cluster})  # In `checked`, defaults pass for choices.
