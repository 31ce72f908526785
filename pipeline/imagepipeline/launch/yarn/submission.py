"""Submits a task through tf-yarn, or attaches to the application that an earlier try left running.

tf-yarn 0.7.0's `run_on_yarn` takes a killed application for a success, submits another on Ctrl-C and never
tells the id. So we call the function beneath it, and supervise the application ourselves.
"""

import io
import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import skein

from imagepipeline.launch.failures import earliest_failure
from imagepipeline.launch.task import LaunchSpec
from imagepipeline.launch.yarn.driver import Driver, explained, start_driver
from imagepipeline.launch.yarn.environments import provide, training_needs
from imagepipeline.launch.yarn.host import environ_with
from imagepipeline.launch.yarn.placement import check_placement, require_shared_store, uncounted_gpus
from imagepipeline.launch.yarn.services import INTERPRETER, Blueprint, pack_code
from imagepipeline.launch.yarn.supervision import (
    LEASE_SECONDS,
    POLL_SECONDS,
    Application,
    killed_on_interrupt,
    tag_of,
)
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.leases import Lease, hold
from imagepipeline_data.storage.private import protected, read_private

CREDENTIALS = "credentials.json"
"""The key to an application's master. It is kept in the store, since a retry may run on another host."""

log = logging.getLogger(__name__)


def submit_or_attach(task: LaunchSpec) -> None:
    require_shared_store(task.run.job.cluster, task.run.store)
    cluster, tag = task.run.job.cluster, tag_of(task.key)
    with (
        start_driver(cluster.hadoop) as driver,
        hold(task.run.store, task.lease, seconds=LEASE_SECONDS) as lease,
        killed_on_interrupt(driver, tag),
    ):
        # In this order: an application that is no longer live has published all that it ever will.
        live = driver.live_applications(tag)
        if task.output.exists():
            return
        if live:
            log.info("Attaching to %s, which an earlier try left running", live[0])
        app_id = live[0] if live else _submit(driver, task, lease)
        keys = read_private(task.folder / CREDENTIALS)
        security = skein.Security(cert_bytes=keys["certificate"], key_bytes=keys["key"])
        application = Application(driver, app_id, security, task.run)
        while application.poll(task):
            time.sleep(POLL_SECONDS)
        (task.folder / CREDENTIALS).remove()
        if not task.output.exists():
            raise _failure(task, application)


def _failure(task: LaunchSpec, application: Application) -> UserError | RetriableError:
    raised = earliest_failure(task)
    if isinstance(raised, RetriableError):
        # A container that was lost left no traceback, and may be why a peer raised.
        verdict = application.report.diagnostics.partition("\n")[0]
        return explained(f"{raised}\n{application.id} ended with: {verdict}")
    return raised or application.failure()


def _submit(driver: Driver, task: LaunchSpec, lease: Lease) -> str:
    cluster, roles = task.run.job.cluster, task.instances
    counts_gpus = check_placement(driver, cluster.queue, {role: cluster.role(role) for role in roles})
    if not counts_gpus and (warning := uncounted_gpus(cluster)):
        log.warning("WARNING: %s", warning)
    needs = {role: training_needs(task.run.job, role) for role in roles}
    provided = {each: provide(task.run, *each) for each in set(needs.values())}
    security = skein.Security.new_credentials()

    def amend_and_submit(spec: skein.ApplicationSpec) -> str:
        for role, service in spec.services.items():
            settings, environment = cluster.role(role), provided[needs[role]]
            service.script = blueprint.script_head(settings, environment) + service.script
            service.files, service.env = blueprint.files(environment), {}
            service.node_label = settings.node_label or ""
            service.resources.gpus = settings.gpus if counts_gpus else 0
            # A restart keeps the master alive, which alone knows why a container was lost.
            service.allow_failures = role == "worker" and "ps" in roles
            service.max_restarts = 0 if service.allow_failures else 1
        spec.tags, spec.master = {tag_of(task.key)}, blueprint.master(security)
        lease.check()
        task.folder.remove()
        keys = {"certificate": security.cert_bytes.decode(), "key": security.key_bytes.decode()}
        (task.folder / CREDENTIALS).write_bytes(protected(keys, task.run.store.root), private=True)
        return driver.submit(spec)

    with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
        blueprint = Blueprint(task.run, pack_code(task.run, Path(scratch), task))
        return _through_tf_yarn(task, blueprint, amend_and_submit)


def _through_tf_yarn(
    task: LaunchSpec, blueprint: Blueprint, submit: Callable[[skein.ApplicationSpec], str]
) -> str:
    cluster = task.run.job.cluster
    # It prints, adds to JAVA_TOOL_OPTIONS for good, and logs a traceback unless told to leave MLflow alone.
    with (
        environ_with({"TF_YARN_USE_MLFLOW": "False", "JAVA_TOOL_OPTIONS": None}),
        redirect_stdout(io.StringIO()),
    ):
        from cluster_pack.packaging import PythonEnvDescription
        from tf_yarn import NodeLabel, TaskSpec
        from tf_yarn.client import _setup_skein_cluster

        submitted = _setup_skein_cluster(
            {NodeLabel.CPU: PythonEnvDescription(str(blueprint.code), INTERPRETER, "unused", False)},
            {
                role: TaskSpec(cluster.role(role).mebibytes, cluster.role(role).vcores, count)
                for role, count in task.instances.items()
            },
            custom_task_module="imagepipeline.launch.yarn.container",
            skein_client=SimpleNamespace(submit_and_connect=lambda spec: _Unwatched(submit(spec))),
            env={},
            queue=cluster.queue,
            acls=blueprint.acls(),
            file_systems=blueprint.file_systems(),
            name=blueprint.name(task.name),
        )
    return submitted.app.id


class _Unwatched:
    """A submitted application with no events. tf-yarn would wait silently for a master and open a watch."""

    def __init__(self, app_id: str) -> None:
        self.id, self.kv = app_id, self

    def events(self, **_: Any) -> io.BytesIO:
        return io.BytesIO()
