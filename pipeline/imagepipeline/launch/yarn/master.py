"""An application's master, as its containers and its submitter both see it.

Everybody polls. The master of skein 0.8.2 can fail a write that arrives while a watch is being opened.
"""

import itertools
import os
import threading
import time
from contextlib import suppress
from typing import Any

import skein
from skein.exceptions import SkeinError

from imagepipeline.launch.task import LaunchSpec
from imagepipeline.launch.yarn.host import without_proxy
from imagepipeline_data.internals import require_internals

SHIPPED = "shipped"
"""The folder in a container that holds our code, the user's, and the task."""
TASK_FILE = "imagepipeline-task.json"
EXPLAINED = 99
"""The exit status of a container that has already told why it failed."""

SILENCE_SECONDS = 45
"""A container or a master that is silent for this long is cut off. YARN would wait for ten minutes."""

_PULSES = "pulse/"
_PULSE_SECONDS = 2
_CALL_SECONDS = 60
_STATES = ("WAITING", "REQUESTED", "RUNNING", "SUCCEEDED", "FAILED", "KILLED")


class Master(skein.ApplicationClient):
    def __init__(self, address: str, app_id: str, security: skein.Security | None = None) -> None:
        require_internals("skein", skein.ApplicationClient, "_call")
        with without_proxy():
            super().__init__(address, app_id, security)
        self._pulses: dict[str, tuple[bytes, float]] = {}
        """Each container's last sign of life, and when this process first saw it."""

    def _call(self, method: str, req: Any, timeout: float | None = None) -> Any:
        return super()._call(method, req, timeout or _CALL_SECONDS)

    def containers(self) -> dict[str, skein.model.Container]:
        """Returns the containers by their processes' names, such as `worker-0`."""
        found = self.get_containers(states=_STATES)
        return {f"{each.service_name}-{each.instance}": each for each in found}

    def end(self, status: str, diagnostics: str | None = None) -> None:
        with suppress(SkeinError):  # Somebody else was first.
            self.shutdown(status, diagnostics)

    def send_pulses(self, name: str) -> threading.Event:
        """Keeps showing that this container is alive. The event is set once the master is out of reach."""
        is_cut_off = threading.Event()

        def send() -> None:
            heard = time.monotonic()
            for number in itertools.count():
                try:
                    self.kv[_PULSES + name] = b"%d" % number
                    heard = time.monotonic()
                except SkeinError:
                    if time.monotonic() - heard > SILENCE_SECONDS:
                        is_cut_off.set()
                time.sleep(_PULSE_SECONDS)

        threading.Thread(target=send, daemon=True).start()
        return is_cut_off

    def fail_if_containers_lost(self, task: LaunchSpec) -> bool:
        """Left to itself, skein carries on without a killed container and then reports success.

        A process that died closes its connections, and parameter servers get by without it. One that is
        cut off leaves its peers waiting, so only a hot spare can stand in for it.
        """
        containers = self.containers()
        ended = {name: each for name, each in containers.items() if each.state in ("FAILED", "KILLED")}
        lost = {name: each.exit_message.strip() for name, each in ended.items()}
        cut_off = {name for name, why in lost.items() if "*lost* node" in why} | self._silent(containers)
        for name in cut_off:
            node = containers[name].yarn_node_http_address.partition(":")[0]
            lost[name] = f"its node {node} has stopped answering."
        if not lost or (task.survives(lost) and len(cut_off) <= task.run.job.cluster.spares):
            return False
        self.end("FAILED", " ".join(f"{name} was lost: {why}" for name, why in lost.items()))
        return True

    def _silent(self, containers: dict[str, skein.model.Container]) -> set[str]:
        pulses, now = self.kv.get_prefix(_PULSES), time.monotonic()
        for key, pulse in pulses.items():
            if self._pulses.get(name := key.removeprefix(_PULSES), (None,))[0] != pulse:
                self._pulses[name] = pulse, now
        running = {name for name, each in containers.items() if each.state == "RUNNING"}
        return {name for name, (_, seen) in self._pulses.items() if now - seen > SILENCE_SECONDS} & running


def own_place() -> tuple[Any, int, str]:
    """This container's service, its index in that, and the host by which its peers reach it."""
    service, _, index = os.environ["SKEIN_CONTAINER_ID"].rpartition("_")
    return service, int(index), os.environ["NM_HOST"]
