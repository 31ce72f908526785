"""Asks a new process which GPUs TensorFlow can use, and why not others.

TensorFlow gives its reasons only in its native log, once, as it starts. Our processes keep that log quiet.
"""

import functools
import os
import re
import subprocess
import sys
from importlib import metadata
from typing import NamedTuple

from imagepipeline.launch.devices import driver_cards

_SCRIPT = "import tensorflow as tf; print(len(tf.config.list_physical_devices('GPU')))"
_LOUD = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
_REASON = re.compile(r"\] (.*(?:Could not|Cannot dlopen|[Ff]ailed|Ignoring visible gpu|does not appear).*)")


class Probe(NamedTuple):
    gpus: int
    reasons: tuple[str, ...]


@functools.cache
def probe() -> Probe:
    done = subprocess.run(
        [sys.executable, "-c", _SCRIPT], env=os.environ | _LOUD, capture_output=True, text=True
    )
    if done.returncode:
        return Probe(0, tuple(done.stderr.splitlines()[-1:]))
    return Probe(int(done.stdout.split()[-1]), tuple(dict.fromkeys(_REASON.findall(done.stderr))))


def why_not_usable() -> str:
    """Explains why TensorFlow has fewer GPUs here than it should."""
    if not (cards := driver_cards()):
        return "The driver shows it none. Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES."
    names = ", ".join(card.name for card in cards)
    if probe().gpus >= len(cards):
        return f"The driver shows it only {names}."
    if "AMD" in names:
        fix = "AMD's cards need TensorFlow's ROCm build: see cluster.gpu_environment."
    elif not any(metadata.distributions(name="nvidia-cudnn-cu12")):
        fix = "Install ImagePipeline with its `gpu` extra, which brings CUDA."
    else:
        fix = "Check that the driver is new enough for CUDA 12."
    reasons = " | ".join(reason[:250] for reason in probe().reasons[:4]) or "nothing"
    return f"The driver shows {names}, which TensorFlow cannot use. {fix} TensorFlow says: {reasons}"
