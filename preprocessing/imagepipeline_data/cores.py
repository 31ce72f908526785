"""How many cores this process may keep busy. Libraries would count the host's, even in a small container."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from imagepipeline_data.errors import UserError

CORES_VARIABLE = "IMAGEPIPELINE_CORES"
"""What a scheduler has reserved without enforcing it, as YARN and Ray do with `vcores`."""
_PROC = Path("/proc/self")


def usable_cores() -> int:
    """Returns the least of the affinity, the cgroups' quotas and the reservation."""
    reserved = os.environ.get(CORES_VARIABLE, "")
    if reserved and not (reserved.isdecimal() and int(reserved)):
        raise UserError(f'{CORES_VARIABLE} is "{reserved}". Give a whole number of cores, or unset it.')
    return min([_visible_cores(), *_quotas(_PROC), *([int(reserved)] if reserved else [])])


def thread_variables(cores: int) -> dict[str, str]:
    """Returns the variables with which to start a process that has so many cores reserved."""
    return {CORES_VARIABLE: str(cores)} | _library_variables(cores)


def own_thread_variables() -> dict[str, str]:
    """Returns the variables that this process needs, which is none if it may use all the cores it sees."""
    return _library_variables(cores) if (cores := usable_cores()) < _visible_cores() else {}


def limit_threads() -> None:
    """Holds the libraries to the usable cores. A variable that the user has set stays as it is."""
    missing = {name: value for name, value in own_thread_variables().items() if name not in os.environ}
    os.environ.update(missing)
    if "OMP_NUM_THREADS" in missing:  # NumPy's BLAS and Arrow have read the variables already.
        import pyarrow as pa
        from threadpoolctl import threadpool_limits

        pa.set_cpu_count(usable_cores())
        if "OPENBLAS_NUM_THREADS" not in os.environ:
            threadpool_limits(usable_cores())


def _library_variables(cores: int) -> dict[str, str]:
    variables = dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), str(cores))
    # With one thread between operations, an operation that waits for another would wait for ever.
    return variables | {"TF_NUM_INTEROP_THREADS": str(max(2, cores))}


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _quotas(proc: Path) -> list[int]:
    """Returns each CPU quota above this process in cores, rounded up. Without cgroups there is none."""
    quotas = []
    with suppress(OSError):
        for folder in _cpu_groups(proc):
            for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # Versions 2 and 1.
                with suppress(OSError):
                    quota, period = " ".join((folder / name).read_text() for name in names).split()
                    if quota.isdecimal():  # No limit is "max" or -1.
                        quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


def _cpu_groups(proc: Path) -> Iterator[Path]:
    """Yields the folder of this process's cgroup and of those above it, whose limits bind it too."""
    memberships = (line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines())
    groups = {name: PurePosixPath(path) for _, names, path in memberships for name in names.split(",")}
    for mount in os.fsdecode((proc / "mountinfo").read_bytes()).splitlines():
        place, _, system = mount.partition(" - ")
        controller = {"cgroup2": "", "cgroup": "cpu"}.get(system.partition(" ")[0])
        if controller in groups and controller in ("", *system.rpartition(" ")[2].split(",")):
            # A container may have only its own group mounted, and still be told the host's path for it.
            root, folder = place.split()[3:5]
            group = groups[controller]
            below = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            yield from (Path(folder, each) for each in (below, *below.parents))
