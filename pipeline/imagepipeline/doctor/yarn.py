"""The doctor's checks for `launcher: yarn`. They are those that a launch makes, and submit nothing."""

import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack

from imagepipeline.doctor.findings import Finding, attempt, warning
from imagepipeline.launch.yarn import host
from imagepipeline.launch.yarn.dask import require_dask
from imagepipeline.launch.yarn.placement import (
    check_placement,
    find_queue,
    require_shared_store,
    uncounted_gpus,
)
from imagepipeline.spec import Job
from imagepipeline.spec.cluster import ROLES, ClusterSettings, HadoopSettings
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location, Store

_CACHE_SIZE = "yarn.nodemanager.localizer.cache.target-size-mb"
_TENSORFLOW_MAPS_MB = 6000
"""With even the smallest model, a trainer maps over 4.3 GB."""


def examine_yarn(job: Job, store: Store) -> Iterator[Finding]:
    hadoop = job.cluster.hadoop
    yield (java := attempt("java", lambda: _java(hadoop)))
    yield (settings := attempt("hadoop", lambda: _hadoop(job.cluster, store)))
    if settings.ok and importlib.util.find_spec("skein"):
        yield attempt("environment", lambda: _environments(job))
        yield _virtual_memory(job)
        yield (ticket := attempt("ticket", lambda: _ticket(hadoop)))
        if java.ok and ticket.ok:
            yield from _ask_yarn(job.cluster)


def _java(settings: HadoopSettings) -> str:
    home = host.java_home(settings)
    answer = subprocess.run([home / "bin/java", "-version"], capture_output=True, text=True, check=False)
    if version := re.search(r'version "(.+?)"', answer.stderr):
        return f"{version[1]} in {home}"
    raise UserError(f"The Java in {home} does not start: {answer.stderr.strip()}")


def _hadoop(cluster: ClusterSettings, store: Store) -> str:
    found = f"{host.yarn_command(cluster.hadoop)}, with the settings in {host.site(cluster.hadoop).folder}"
    require_shared_store(cluster, store)
    return found


def _ticket(settings: HadoopSettings) -> str:
    if not host.site(settings).is_secured:
        return "this cluster needs none"
    if "HADOOP_TOKEN_FILE_LOCATION" in os.environ:
        return "delegation tokens stand in for it"
    if not shutil.which("klist"):
        raise UserError("The cluster uses Kerberos, whose client is not installed. Install it and run kinit.")
    if subprocess.call(["klist", "-s"]):
        raise UserError("The Kerberos ticket is missing or has expired. Run kinit.")
    principal = re.search(r"rincipal: (\S+)", subprocess.check_output(["klist"], text=True))
    return principal[1] if principal else "valid"


def _environments(job: Job) -> str:
    from imagepipeline.launch.yarn.environments import PREPROCESSING, check_archive, training_needs, uses_gpus
    from imagepipeline.launch.yarn.packing import installed_closure, oldest_glibc, packed_bytes

    require_dask()
    cluster = job.cluster
    needs = {
        "GPUs" if uses_gpus(job, role) else "training": training_needs(job, role)
        for role in ROLES
        if cluster.instances(role)
    }
    found, packed, total = [], [], 0
    for use, (settings, requirements) in (
        needs | {"preprocessing": (cluster.preprocess_environment, PREPROCESSING)}
    ).items():
        if settings.archive:
            check_archive(Location.parse(settings.archive))
        own = settings.archive or settings.python
        packed += (packages := [] if own else installed_closure(requirements + settings.packages))
        total += (size := packed_bytes(packages) >> 20)
        found.append(f"{own or f'{len(packages)} packages of {size:,} MiB'} for {use}")
    glibc = ". Nodes need glibc {} or later, for {}".format(*oldest_glibc(packed)) if packed else ""
    kept = int(host.site(cluster.hadoop).properties.get(_CACHE_SIZE, 10240))
    # Each user has a copy, so from half of that on, two would evict each other's.
    crowded = f". A node keeps {kept:,} MiB for all users, so have {_CACHE_SIZE} raised"
    return ", ".join(found) + glibc + (crowded if 2 * total > kept else "")


def _virtual_memory(job: Job) -> Finding:
    """Goes by this host's yarn-site.xml, and by Hadoop's defaults. The nodes may have their own."""
    from imagepipeline.launch.yarn.environments import uses_gpus

    cluster = job.cluster
    properties = host.site(cluster.hadoop).properties
    if properties.get("yarn.nodemanager.vmem-check-enabled", "true").lower() == "false":
        return Finding("memory", True, "YARN does not check virtual memory")
    ratio = float(properties.get("yarn.nodemanager.vmem-pmem-ratio", 2.1))
    roles = {role: cluster.role(role) for role in ROLES if cluster.instances(role)}
    if doomed := [
        name
        for name, each in roles.items()
        if uses_gpus(job, name) or each.mebibytes * ratio < _TENSORFLOW_MAPS_MB
    ]:
        return warning(
            "memory",
            f"YARN kills a container that maps over {ratio:g} times its memory, as {' and '.join(doomed)} "
            "probably will: TensorFlow maps over 4 GB, and CUDA tens more. Have "
            "yarn.nodemanager.vmem-check-enabled turned off or, without GPUs, ask for 4 GiB or more.",
        )
    return Finding("memory", True, f"YARN lets a container map {ratio:g} times its memory")


def _ask_yarn(cluster: ClusterSettings) -> Iterator[Finding]:
    from imagepipeline.launch.yarn.driver import start_driver

    roles = {str(role): cluster.role(role) for role in ROLES if cluster.instances(role)}
    preprocess_queue = cluster.preprocess.queue or cluster.queue
    with ExitStack() as stack:
        try:
            driver = stack.enter_context(start_driver(cluster.hadoop))
        except UserError as error:
            yield Finding("queue", False, str(error))
            return

        def queues() -> str:
            found = [find_queue(driver, name) for name in dict.fromkeys((cluster.queue, preprocess_queue))]
            return ", ".join(f"{queue.name} ({queue.percent_used:.0f}% in use)" for queue in found)

        def containers() -> str:
            check_placement(driver, cluster.queue, roles)
            check_placement(driver, preprocess_queue, {"preprocess": cluster.preprocess})
            return f"there are nodes with the label and the size for {', '.join(roles)} and preprocess"

        yield (queue := attempt("queue", queues))
        if queue.ok:
            yield (placed := attempt("containers", containers))
            if placed.ok and (uncounted := uncounted_gpus(cluster)):
                is_counted = check_placement(driver, cluster.queue, roles)
                yield Finding("gpu", True, "YARN counts GPUs") if is_counted else warning("gpu", uncounted)
