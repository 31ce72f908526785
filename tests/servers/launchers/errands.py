"""Task functions that need no TensorFlow, for testing the launchers themselves."""

import json
import os
import signal
import time
from pathlib import Path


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
    names = ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID")
    notes = Path(task.arguments["pids"])
    (notes / topology.name).write_text(json.dumps({name: os.environ.get(name) for name in names}))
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


def wait_for_ever(task, topology):
    try:
        _note_pid(task, topology)
        time.sleep(600)
    except KeyboardInterrupt:
        if topology.is_chief:
            time.sleep(1)
            Path(task.arguments["pids"]).with_name("checkpoint").touch()
        raise
