"""For processes that somebody else starts: by hand on each host, or as pods with a `TF_CONFIG`.

Nothing here can signal those processes, so each side holds a lease and watches the other's.
"""

import json
import logging
import os
import shlex
import threading
import time

from imagepipeline.launch.discovery import find_topology
from imagepipeline.launch.failures import earliest_failure, failure_of
from imagepipeline.launch.supervision import LEASE_SECONDS, sole_launch, wait_until
from imagepipeline.launch.task import LaunchSpec
from imagepipeline.launch.worker import work
from imagepipeline.startup import remove_own_tmpdir
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import encode_json, read_json
from imagepipeline_data.storage.leases import hold, is_held

log = logging.getLogger(__name__)

_ANNOUNCEMENT = "task.json"


def launch(task: LaunchSpec) -> None:
    store = task.run.store
    with sole_launch(task) as lease:
        if not lease:
            return
        store.write_once(task.folder / _ANNOUNCEMENT, encode_json({"task": json.loads(task.to_json())}))
        log.info(
            "Start %d processes, each with: imagepipeline worker %s",
            len(task.members),
            shlex.quote(task.folder.uri),
        )
        while not task.output.exists():
            lease.check()
            joined = [entry.name for entry in (task.folder / "joined").entries()]
            left = [entry.name for entry in (task.folder / "finished").entries()]
            lost = [name for name in joined if name not in left and not is_held(store, _lease_of(task, name))]
            # A process may have finished, or the task with it, since the listings above.
            lost = [name for name in lost if not (task.folder / f"finished/{name}").exists()]
            failed = [entry.name.removesuffix(".json") for entry in (task.folder / "failures").entries()]
            lost = [*failed, *lost]  # A process can fail before it has joined.
            if lost and not task.survives(lost) and not task.output.exists():
                raise failure_of(task, lost[0], "stopped answering")
            time.sleep(1)


def serve(folder: Location) -> None:
    """Takes part in the task that a launcher announces in `folder`, and exits if that launcher gives up."""
    if not (folder / _ANNOUNCEMENT).exists():
        raise UserError(
            f"No task is waiting at {folder}. Use the command that the run prints under launcher: manual."
        )
    task = LaunchSpec.from_json(json.dumps(read_json(folder / _ANNOUNCEMENT)["task"]))
    threading.Thread(target=_exit_with_launcher, args=(task,), daemon=True).start()
    topology, store = find_topology(task), task.run.store
    with hold(store, _lease_of(task, topology.name), seconds=LEASE_SECONDS):
        store.write_once(task.folder / f"joined/{topology.name}", encode_json({}))
        work(task, topology)
        store.write_once(task.folder / f"finished/{topology.name}", encode_json({}))


def _lease_of(task: LaunchSpec, process: str) -> str:
    return f"{task.lease}-{process}"


def _exit_with_launcher(task: LaunchSpec) -> None:
    wait_until(lambda: not is_held(task.run.store, task.lease))
    if is_done := task.output.exists():
        time.sleep(LEASE_SECONDS)  # Time to finish in good order.
    else:
        log.error("Stopping: %s", earliest_failure(task) or "the launcher has given up.")
    remove_own_tmpdir()
    os._exit(0 if is_done else 1)
