"""The doctor's checks for `launcher: yarn`. They are those that a launch makes, and submit nothing."""

import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack

from imagepipeline.doctor.findings import Finding, attempt
from imagepipeline.launch.yarn import host
from imagepipeline.launch.yarn.dask import require_dask
from imagepipeline.launch.yarn.placement import check_placement, find_queue, require_hdfs
from imagepipeline.spec import Job
from imagepipeline.spec.cluster import ROLES, ClusterSettings, HadoopSettings
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location, Store


def examine_yarn(job: Job, store: Store) -> Iterator[Finding]:
    hadoop = job.cluster.hadoop
    yield (java := attempt("java", lambda: _java(hadoop)))
    yield (settings := attempt("hadoop", lambda: _hadoop(hadoop, store)))
    if settings.ok and importlib.util.find_spec("skein"):
        yield attempt("environment", lambda: _environments(job.cluster))
        yield (ticket := attempt("ticket", lambda: _ticket(hadoop)))
        if java.ok and ticket.ok:
            yield from _ask_yarn(job.cluster)


def _java(settings: HadoopSettings) -> str:
    home = host.java_home(settings)
    answer = subprocess.run([home / "bin/java", "-version"], capture_output=True, text=True, check=False)
    if version := re.search(r'version "(.+?)"', answer.stderr):
        return f"{version[1]} in {home}"
    raise UserError(f"The Java in {home} does not start: {answer.stderr.strip()}")


def _hadoop(settings: HadoopSettings, store: Store) -> str:
    found = f"{host.yarn_command(settings)}, with the settings in {host.site(settings).folder}"
    require_hdfs(store)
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


def _environments(cluster: ClusterSettings) -> str:
    from imagepipeline.launch.yarn.environments import PREPROCESSING, TRAINING, check_archive
    from imagepipeline.launch.yarn.packing import installed_closure

    require_dask()
    found = []
    for use, settings, requirements in [
        ("training", cluster.environment, TRAINING),
        ("GPUs", cluster.gpu_environment, TRAINING),
        ("preprocessing", cluster.preprocess_environment, PREPROCESSING),
    ]:
        if settings is None:
            continue
        if settings.archive:
            check_archive(Location.parse(settings.archive))
        own = settings.archive or settings.python
        found.append(
            f"{own or f'{len(installed_closure(requirements + settings.packages))} packages'} for {use}"
        )
    return ", ".join(found)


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
            yield attempt("containers", containers)
