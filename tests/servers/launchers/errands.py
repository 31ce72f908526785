"""Task functions that need no TensorFlow, for testing the launchers themselves."""

import json
import os
import signal
import tempfile
import time
from pathlib import Path

from imagepipeline.launch.failures import noting_stalls
from imagepipeline_data.cores import usable_cores


def _note_pid(task, topology):
    Path(task.arguments["pids"], topology.name).write_text(str(os.getpid()))


def roll_call(task, topology):
    own = {
        "name": topology.name,
        "pid": os.getpid(),
        "addresses": topology.addresses,
        "greeting": os.environ.get("GREETING"),
        "devices": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }
    everyone = task.gather(topology, "roll-call", own)
    if topology.is_chief:
        task.run.store.build(task.output, lambda _: {"everyone": everyone})


def note_resources(task, topology):
    found = {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID")}
    notes = Path(task.arguments["pids"])
    (notes / topology.name).write_text(json.dumps(found | {"cores": usable_cores()}))
    while len(list(notes.iterdir())) < len(task.members):
        time.sleep(0.1)
    if topology.is_chief:
        task.run.store.build(task.output, lambda _: {})


def last_rank_fails(task, topology):
    _note_pid(task, topology)
    task.gather(topology, "started", {})
    if topology.rank == topology.size - 1:
        if task.arguments["how"] == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise ZeroDivisionError("the real cause")
    time.sleep(600)


def crashes_after_a_stall(task, topology):
    """The worker dies as TensorFlow may when it gives up. With `recovers`, its wait has ended by then."""
    Path(task.arguments["pids"], topology.name).write_text(tempfile.mkdtemp())
    task.gather(topology, "started", {})
    if topology.is_chief:
        time.sleep(600)
    with noting_stalls(task, topology.name, 0.01):
        while not (task.folder / "stalls").entries():
            time.sleep(0.01)
        if not task.arguments["recovers"]:
            os.kill(os.getpid(), signal.SIGSEGV)
    os.kill(os.getpid(), signal.SIGSEGV)


def wait_for_ever(task, topology):
    try:
        _note_pid(task, topology)
        time.sleep(600)
    except KeyboardInterrupt:
        if topology.is_chief:
            time.sleep(1)
            Path(task.arguments["pids"]).with_name("checkpoint").touch()
        raise
