"""What a task's container runs. It meets its peers, starts the worker, and ends the application if need be.

The worker is a child, so that its last words survive a crash. Every container watches the others, so an
application comes to the right end with no submitter attached.
"""

import collections
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path

from skein.exceptions import SkeinError

from imagepipeline.launch.devices import claimed_cards
from imagepipeline.launch.task import ENVIRONMENT_VARIABLE, LaunchSpec
from imagepipeline.launch.topology import Topology
from imagepipeline.launch.yarn.master import EXPLAINED, SHIPPED, TASK_FILE, Master, own_place
from imagepipeline.launch.yarn.relay import Sender
from imagepipeline.spec.cluster import Role
from imagepipeline_data.errors import RetriableError

_FEWER_CONTAINERS = (
    "Where YARN does not count GPUs, it goes by memory and vcores: "
    "ask for so much of one that a node fits only as many containers as it has cards."
)
_WATCH_SECONDS = 2
_GRACE_SECONDS = {"evaluator": 60, "worker": 2}
"""How long after the chief a role may go on. A frozen worker and a server would never end."""


def main() -> int:
    master, task = Master.from_current(), LaunchSpec.from_json(Path(SHIPPED, TASK_FILE).read_text())
    role, index, host = own_place()
    if index >= task.instances[role]:
        # This container replaces a lost one, only to say why that was lost.
        master.fail_if_containers_lost(task)
        return EXPLAINED
    is_cut_off = master.send_pulses(f"{role}-{index}")
    with socket.socket() as reservation, ExitStack() as claims:
        # Bound but not listening, the port is kept from others and still free for TensorFlow's server.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((host, 0))
        addresses = _meet(master, task, f"{role}:{index}/init", f"{host}:{reservation.getsockname()[1]}")
        if addresses is None:
            return EXPLAINED
        topology = Topology(role, index, addresses)
        try:
            os.environ.update(claims.enter_context(_own_gpus(task, role)))
        except RetriableError as error:
            master.end("FAILED", f"{topology.name} has no GPU of its own. {error}")
            return EXPLAINED
        status, last_words = _work(master, task, topology, is_cut_off)
    if status == 0:
        if topology.is_chief:
            _await_peers(master)
            master.end("SUCCEEDED")
        return 0
    # Other workers may stand in for one that was killed, but an exception would strike them too.
    if status != EXPLAINED and (status > 0 or not task.survives([topology.name])):
        how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        master.end("FAILED", f"{topology.name} {how}.\n{last_words}")
    return EXPLAINED


def _own_gpus(task: LaunchSpec, role: Role) -> AbstractContextManager[dict[str, str]]:
    """YARN hides other containers' cards only where it counts GPUs, and is set up to isolate them too."""
    cluster = task.run.job.cluster
    return (
        claimed_cards(cluster.role(role).gpus, _FEWER_CONTAINERS)
        if cluster.asks_for_gpus
        else nullcontext({})
    )


def _meet(master: Master, task: LaunchSpec, key: str, address: str) -> dict[Role, list[str]] | None:
    master.kv[key] = address.encode()
    keys = {
        role: [f"{role}:{index}/init" for index in range(count)] for role, count in task.instances.items()
    }
    while True:
        known = {
            name: value.decode() for role in keys for name, value in master.kv.get_prefix(f"{role}:").items()
        }
        if all(name in known for names in keys.values() for name in names):
            return {role: [known[name] for name in names] for role, names in keys.items()}
        if master.fail_if_containers_lost(task):
            return None
        time.sleep(0.2)


def _work(
    master: Master, task: LaunchSpec, topology: Topology, is_cut_off: threading.Event
) -> tuple[int, str]:
    environment = {
        **os.environ,
        ENVIRONMENT_VARIABLE: task.to_json(),
        "TF_CONFIG": json.dumps(topology.tf_config()),
        "PYTHONUNBUFFERED": "1",
        "JE_ARROW_MALLOC_CONF": "retain:false",  # YARN may count the addresses that Arrow has freed.
        "PYTHONFAULTHANDLER": "1",
        "PYTHONPATH": import_path(),
    }
    command = [sys.executable, "-m", "imagepipeline.launch.worker"]
    worker = subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    sender, tail = Sender(master, topology.name), collections.deque[str](maxlen=40)
    reader = threading.Thread(target=_copy, args=(worker.stdout, sender, tail), daemon=True)
    reader.start()
    threading.Thread(target=_leave_when, args=(is_cut_off, worker), daemon=True).start()
    try:
        status = _watch(master, task, worker, topology.is_chief)
    finally:
        worker.kill()
    reader.join(2)  # A process that the worker left behind may hold the pipe open.
    sender.close()
    return status, "".join(tail)[-6000:]


def _watch(master: Master, task: LaunchSpec, worker: subprocess.Popen[str], is_chief: bool) -> int:
    while True:
        with suppress(subprocess.TimeoutExpired):
            return worker.wait(_WATCH_SECONDS)
        with suppress(RetriableError, SkeinError):  # What the worker can outlast, its watcher must too.
            if is_chief and task.output.exists():
                return 0  # A frozen worker can keep the chief from ever exiting.
            if master.fail_if_containers_lost(task):
                return EXPLAINED


def _leave_when(is_cut_off: threading.Event, worker: subprocess.Popen[str]) -> None:
    """YARN cannot tell a node that is cut off to stop its containers, and a retry may be training by now."""
    is_cut_off.wait()
    worker.kill()
    os._exit(EXPLAINED)


def import_path() -> str:
    """Under a pex, a new interpreter finds nothing without this."""
    return os.pathsep.join(sys.path) if "PEX" in os.environ else os.environ["PYTHONPATH"]


def _copy(lines: Iterable[str], sender: Sender, tail: collections.deque[str]) -> None:
    for line in lines:
        sender.write(line)
        tail.append(line)
        print(line, end="", flush=True)


def _await_peers(master: Master) -> None:
    started = time.monotonic()
    while any(
        each.state == "RUNNING" and time.monotonic() - started < _GRACE_SECONDS.get(each.service_name, 0)
        for each in master.containers().values()
    ):
        time.sleep(0.2)


if __name__ == "__main__":
    sys.exit(main())
