"""A Dask cluster for Beam, as a YARN application that speaks only TLS.

The scheduler has a container of its own, so nothing has to connect back to the submitting host.
"""

import logging
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dask
import skein
from distributed import Client, KilledWorker
from distributed.versions import VersionMismatchWarning
from skein.exceptions import SkeinError

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.runs import Run
from imagepipeline.launch.yarn.dask_container import SCHEDULER_KEY, dask_settings
from imagepipeline.launch.yarn.driver import Driver, start_driver
from imagepipeline.launch.yarn.environments import PREPROCESSING, provide
from imagepipeline.launch.yarn.placement import check_placement
from imagepipeline.launch.yarn.services import INTERPRETER, Blueprint, pack_code
from imagepipeline.launch.yarn.supervision import (
    LEASE_SECONDS,
    POLL_SECONDS,
    Application,
    killed_on_interrupt,
    tag_of,
)
from imagepipeline.spec.cluster import ContainerSettings
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.keys import key_of
from imagepipeline_data.storage.leases import hold

_STRAGGLER_SECONDS = 30
"""How long after the first worker the rest are waited for. Later ones still join."""

log = logging.getLogger(__name__)


@contextmanager
def dask_cluster(run: Run, origins: set[str]) -> Iterator[Client]:
    key, security = key_of(run.folder.uri, "preprocess"), skein.Security.new_credentials()
    lease = run.store.relative(layout.TASKS.at(run.store, key))
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="imagepipeline-")))
        driver = stack.enter_context(start_driver(run.job.cluster.hadoop))
        stack.enter_context(hold(run.store, lease, seconds=LEASE_SECONDS))
        stack.enter_context(killed_on_interrupt(driver, tag_of(key)))
        # What an earlier try decoded is in the cache, and its pipeline ended with it.
        for stale in driver.live_applications(tag_of(key)):
            driver.kill_application(stale)
        blueprint = Blueprint(run, pack_code(run, scratch), origins)
        app_id = driver.submit(_spec(driver, blueprint, security, tag_of(key)))
        application = Application(driver, app_id, security, run)

        security.to_directory(str(scratch))
        stack.enter_context(dask.config.set(dask_settings(scratch / "skein.crt", scratch / "skein.pem")))
        own = run.job.cluster.preprocess_environment
        if not (
            own.archive or own.python
        ):  # The versions are the submitter's, less what Dask can do without.
            stack.enter_context(warnings.catch_warnings(action="ignore", category=VersionMismatchWarning))
        try:
            client = _connect(application, run.job.cluster.preprocess.instances)
            with _followed(application, client):
                yield client
        except Exception as error:
            if not application.poll():
                raise application.failure() from None
            application.kill()
            if isinstance(error, KilledWorker):
                raise RetriableError(
                    f"{error}\nIf YARN killed them, raise cluster.preprocess.memory."
                ) from None
            raise
        if application.poll() and application.master:
            application.master.end("SUCCEEDED")


def _spec(driver: Driver, blueprint: Blueprint, security: skein.Security, tag: str) -> skein.ApplicationSpec:
    cluster = blueprint.run.job.cluster
    workers, queue = cluster.preprocess, cluster.preprocess.queue or cluster.queue
    check_placement(driver, queue, {"preprocess": workers})
    environment = provide(blueprint.run, cluster.preprocess_environment, PREPROCESSING)

    def service(settings: ContainerSettings, instances: int, restarts: int) -> skein.Service:
        command = f"{INTERPRETER} -m imagepipeline.launch.yarn.dask_container"
        return skein.Service(
            skein.Resources(settings.mebibytes, settings.vcores),
            blueprint.script_head(settings, environment) + command,
            instances,
            files=blueprint.files(environment),
            max_restarts=restarts,
            node_label=settings.node_label or "",
        )

    scheduler = ContainerSettings(
        memory=min(workers.memory, 2048), node_label=workers.node_label, env=workers.env
    )
    return skein.ApplicationSpec(
        {
            "scheduler": service(scheduler, 1, 0),
            "worker": service(workers, workers.instances, workers.instances),
        },
        blueprint.master(security),
        name=blueprint.name("preprocess"),
        queue=queue,
        tags={tag},
        file_systems=blueprint.file_systems(),
        acls=blueprint.acls(),
    )


def _connect(application: Application, workers: int) -> Client:
    deadline = float("inf")
    while application.poll():
        with suppress(SkeinError):
            if application.master and (ready := application.master.kv.count(prefix="worker:")):
                deadline = min(deadline, time.monotonic() + _STRAGGLER_SECONDS)
                if ready >= workers or time.monotonic() > deadline:
                    address = application.master.kv[SCHEDULER_KEY].decode()
                    log.info("Dask has %d workers at %s", ready, address)
                    return Client(address, set_as_default=False)
        time.sleep(POLL_SECONDS)
    raise application.failure()


@contextmanager
def _followed(application: Application, client: Client) -> Iterator[None]:
    """Relays the workers' progress while the caller's thread is inside Beam."""
    stop = threading.Event()

    def follow() -> None:
        while not stop.wait(POLL_SECONDS):
            with suppress(RetriableError):
                application.poll()

    address, follower = client.scheduler.address, threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        stop.set()
        follower.join(1)  # No longer: an interrupt has only seconds to kill the application.
        # Beam 2.78 leaves its own clients open, and they would keep trying to reconnect.
        for each in list(Client._instances):
            if each.scheduler and each.scheduler.address == address:
                with suppress(TimeoutError):
                    each.close(timeout=1)
