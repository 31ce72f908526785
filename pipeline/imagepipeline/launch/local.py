"""Runs a task on this machine: in this process if it needs only one, and otherwise in children."""

import json
import logging
import os
import socket
import tempfile
import time
from contextlib import AbstractContextManager, ExitStack, nullcontext

from imagepipeline.launch.devices import claimed_cards, driver_cards, is_given_cards, own_gpus
from imagepipeline.launch.failures import failure_of
from imagepipeline.launch.supervision import (
    POLL_SECONDS,
    WORKER,
    Child,
    sole_launch,
    start,
    stopped_afterwards,
)
from imagepipeline.launch.task import LaunchSpec
from imagepipeline.launch.topology import Topology
from imagepipeline_data.storage.leases import Lease

log = logging.getLogger(__name__)


def launch(task: LaunchSpec) -> None:
    cluster = task.run.job.cluster
    if len(task.members) == 1 and not (task.own_process or cluster.variables("chief") or cluster.chief.gpus):
        task.perform(Topology())
        return
    with sole_launch(task) as lease:
        if lease:
            children: dict[str, Child] = {}
            # A child that has to be killed cannot remove its own temporary files.
            with (
                _claimed_for(task) as cards,
                tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as tmpdir,
                stopped_afterwards(children.values()),
            ):
                _start_all(task, children, tmpdir, cards)
                _watch(task, children, lease)


def _claimed_for(task: LaunchSpec) -> AbstractContextManager[dict[str, str]]:
    """Waits for cards that no other run has. If the host has too few, the process that lacks one says so."""
    cluster = task.run.job.cluster
    count = sum(cluster.role(each.role).gpus for each in task.members if is_given_cards(cluster, each.role))
    environment = {**os.environ, **cluster.env}
    if not count or count > len(driver_cards(environment)):
        return nullcontext({})
    advice = "Other runs have kept the rest for longer than cluster.wait_minutes."
    return claimed_cards(count, advice, 60 * cluster.wait_minutes, environment)


def _start_all(task: LaunchSpec, children: dict[str, Child], tmpdir: str, cards: dict[str, str]) -> None:
    with ExitStack() as stack:
        ports = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in task.members
        ]
    cluster, members = (
        task.run.job.cluster,
        Topology.of_all(task.members, [f"127.0.0.1:{port}" for port in ports]),
    )
    for rank, member in enumerate(members):
        variables = cluster.variables(member.role) | {"TF_CONFIG": json.dumps(member.tf_config())}
        before = [each.role for each in members[:rank] if not cards or is_given_cards(cluster, each.role)]
        gpus = own_gpus(cluster, member.role, before, cards)
        children[member.name] = start(WORKER, task, {"TMPDIR": tmpdir} | variables | gpus)


def _watch(task: LaunchSpec, children: dict[str, Child], lease: Lease) -> None:
    lost: set[str] = set()
    while not task.output.exists() and children["chief-0"].poll() != 0:
        lease.check()
        for name, child in children.items():
            if child.poll() and name not in lost and not task.output.exists():
                lost.add(name)
                if not task.survives(lost):
                    raise failure_of(task, name, f"ended with status {child.returncode}")
                log.warning("%s ended with status %d. Training goes on without it.", name, child.returncode)
        time.sleep(POLL_SECONDS)
