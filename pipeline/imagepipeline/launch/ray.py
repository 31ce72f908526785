"""Starts a task's processes as actors on a Ray cluster that is already running."""

import logging
import os
from typing import Any

from imagepipeline.launch.access import access_variables
from imagepipeline.launch.devices import own_gpus
from imagepipeline.launch.discovery import meet
from imagepipeline.launch.failures import failure_of
from imagepipeline.launch.hostmap import Host
from imagepipeline.launch.supervision import sole_launch, wait_until
from imagepipeline.launch.task import LaunchSpec
from imagepipeline.launch.worker import work
from imagepipeline.logs import start_logging
from imagepipeline_data.cores import thread_variables
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.leases import Lease

try:
    import ray
except ImportError:
    raise UserError(
        "cluster.launcher is ray, but Ray is not installed. Install ImagePipeline's `ray` extra."
    ) from None

log = logging.getLogger(__name__)


class _Member:
    def work(self, task_json: str, rank: int) -> None:
        start_logging()
        task = LaunchSpec.from_json(task_json)
        cluster, role = task.run.job.cluster, task.members[rank].role
        if not cluster.role(role).gpus:  # Ray shows an actor its own cards, and all if it has none.
            os.environ.update(own_gpus(cluster, role, ()))
        work(task, meet(task, rank, Host(ray.util.get_node_ip_address(), None, None)))


def launch(task: LaunchSpec) -> None:
    cluster = task.run.job.cluster
    if not ray.is_initialized():
        try:
            ray.init(cluster.ray_address or "auto")
        except ConnectionError as error:
            raise RetriableError(f"Cannot join Ray: {error} Start it, or set cluster.ray_address.") from None
    with sole_launch(task) as lease:
        if not lease:
            return
        actors = []
        try:
            for member in task.members:
                role = cluster.role(member.role)
                variables = (
                    access_variables(task.run)
                    | thread_variables(role.vcores)
                    | cluster.variables(member.role)
                )
                placed = ray.remote(_Member).options(
                    num_cpus=role.vcores,
                    num_gpus=role.gpus,
                    memory=role.memory and role.memory << 20,
                    runtime_env={"env_vars": variables},
                )
                actors.append(placed.remote())
            calls = [actor.work.remote(task.to_json(), rank) for rank, actor in enumerate(actors)]
            _await_placement(task, calls)
            _watch(task, dict(zip(calls, (member.name for member in task.members), strict=True)), lease)
        finally:
            for actor in actors:
                ray.kill(actor)


def _await_placement(task: LaunchSpec, calls: list[Any]) -> None:
    def is_settled() -> bool:
        return len((task.folder / "addresses").entries()) == len(calls) or bool(ray.wait(calls, timeout=0)[0])

    wait_until(is_settled, 60 * (minutes := task.run.job.cluster.wait_minutes))
    if not is_settled():
        raise RetriableError(
            f"Ray did not place all {len(calls)} processes within cluster.wait_minutes ({minutes:g}). "
            "Ask for fewer vcores or gpus or less memory, or wait for a quieter cluster."
        )


def _watch(task: LaunchSpec, running: dict[Any, str], lease: Lease) -> None:
    lost: set[str] = set()
    while running and not task.output.exists():
        lease.check()
        ended, _ = ray.wait(list(running), timeout=1)
        for call in ended:
            name = running.pop(call)
            try:
                ray.get(call)
            except ray.exceptions.RayError as error:
                lost.add(name)
                if not task.survives(lost) and not task.output.exists():
                    raise failure_of(task, name, f"was lost: {error}") from None
                log.warning("%s was lost. Training goes on without it.", name)
