"""An application's master, as its containers and its submitter both see it.

Everybody polls. The master of skein 0.8.2 can fail a write that arrives while a watch is being opened.
"""

import os
from contextlib import suppress
from typing import Any

import skein
from skein.exceptions import SkeinError

from imagepipeline.launch.task import Task
from imagepipeline.launch.yarn.host import without_proxy
from imagepipeline_data.internals import require_internals

SHIPPED = "shipped"
"""The folder in a container that holds our code, the user's, and the task."""
TASK_FILE = "imagepipeline-task.json"
EXPLAINED = 99
"""The exit status of a container that has already told why it failed."""

_CALL_SECONDS = 60
_STATES = ("WAITING", "REQUESTED", "RUNNING", "SUCCEEDED", "FAILED", "KILLED")


class Master(skein.ApplicationClient):
    def __init__(self, address: str, app_id: str, security: skein.Security | None = None) -> None:
        require_internals("skein", skein.ApplicationClient, "_call")
        with without_proxy():
            super().__init__(address, app_id, security)

    def _call(self, method: str, req: Any, timeout: float | None = None) -> Any:
        return super()._call(method, req, timeout or _CALL_SECONDS)

    def containers(self) -> dict[str, skein.model.Container]:
        """Returns the containers by their processes' names, such as `worker-0`."""
        found = self.get_containers(states=_STATES)
        return {f"{each.service_name}-{each.instance}": each for each in found}

    def end(self, status: str, diagnostics: str | None = None) -> None:
        with suppress(SkeinError):  # Somebody else was first.
            self.shutdown(status, diagnostics)

    def fail_if_containers_lost(self, task: Task) -> bool:
        """Left to itself, skein carries on without a killed container and then reports success."""
        lost = {name: each for name, each in self.containers().items() if each.state in ("FAILED", "KILLED")}
        if not lost or task.survives(lost):
            return False
        self.end(
            "FAILED", " ".join(f"{name} was lost: {each.exit_message.strip()}" for name, each in lost.items())
        )
        return True


def own_place() -> tuple[Any, int, str]:
    """This container's service, its index in that, and the host by which its peers reach it."""
    service, _, index = os.environ["SKEIN_CONTAINER_ID"].rpartition("_")
    return service, int(index), os.environ["NM_HOST"]
