"""Asks a new process which GPUs TensorFlow can compute on, and why not on others.

TensorFlow lists cards that it has no code for, and its first convolution on one may crash or never end. For
a card that it does not list, the reason is only in its native log, which our processes keep quiet.
"""

import functools
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import NamedTuple

from imagepipeline.launch.devices import driver_cards
from imagepipeline_data.cores import usable_cores
from imagepipeline_data.progress import activity
from imagepipeline_data.storage.documents import Json

_COMMAND = (sys.executable, "-m", "imagepipeline.runtime.convolution_check", "GPU")
_SECONDS = 120
"""For the convolution, once TensorFlow is imported. A card that it has code for takes a few."""
_VARIABLES = {
    "TF_CPP_MIN_LOG_LEVEL": "0",
    "TF_CPP_VMODULE": "dso_loader=1",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}
_REASON = re.compile(r"\] (.*(?:Could not|Cannot dlopen|[Ff]ailed|Ignoring visible gpu|does not appear).*)")
_ANSWER = re.compile(r"^\[[{\]].*", re.MULTILINE | re.DOTALL)  # A plugin may print a greeting first.
_CAPABILITIES = range(6, 10)
"""The major compute capabilities that TensorFlow 2.22's wheel has machine code for."""


class Probe(NamedTuple):
    usable: tuple[int, ...]
    """The positions, in TensorFlow's list, of the cards that computed correctly."""
    failures: tuple[str, ...]
    """What went wrong on each of the others, and the fix."""
    complaints: tuple[str, ...]
    """From TensorFlow's native log."""


class _Trial(NamedTuple):
    listed: list[Json]
    failure: str | None
    complaints: tuple[str, ...]


@functools.cache
def probe() -> Probe:
    with activity("trying a convolution on the GPUs"):
        together = _trial()
        positions = range(len(together.listed))
        trials = [together] * len(positions)
        if together.failure and len(positions) > 1:  # One bad card can keep TensorFlow from starting at all.
            with ThreadPoolExecutor(usable_cores()) as pool:
                trials = list(pool.map(_trial, positions))
    failures = (
        _explained(card, trial.failure)
        for card, trial in zip(together.listed, trials, strict=True)
        if trial.failure
    )
    usable = tuple(at for at, trial in enumerate(trials) if not trial.failure)
    return Probe(usable, tuple(dict.fromkeys(failures)), together.complaints)


def why_not_usable(probed: Probe | None = None, launcher: str = "local") -> str:
    """Explains why TensorFlow has fewer GPUs here than it should. It probes only if there is a card."""
    if probed and probed.failures:
        return " ".join(probed.failures)
    if not (cards := driver_cards()):
        ask = (
            ""
            if launcher == "local"
            else " A scheduler shows only the cards that cluster.ROLE.gpus asks for."
        )
        return f"The driver shows it none. Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES.{ask}"
    names, probed = ", ".join(card.name for card in cards), probed or probe()
    if len(probed.usable) >= len(cards):
        return f"The driver shows it only {names}."
    if "AMD" in names:
        fix = "AMD's cards need TensorFlow's ROCm build: see cluster.gpu_environment."
    elif any(metadata.distributions(name="nvidia-cudnn-cu12")):
        fix = "Check that the driver is new enough for CUDA 12."
    elif launcher == "yarn":
        fix = "Its environment has no CUDA, which is packed for cluster.ROLE.gpus and for train.device: gpu."
    else:
        fix = "Install ImagePipeline with its `gpu` extra, which brings CUDA."
    reasons = " | ".join(reason[:250] for reason in probed.complaints[:4]) or "nothing"
    return f"The driver shows {names}, which TensorFlow cannot use. {fix} TensorFlow says: {reasons}"


def _trial(*positions: int) -> _Trial:
    command = [*_COMMAND, *map(str, (_SECONDS, *positions))]
    done = subprocess.run(
        command, env=os.environ | _VARIABLES, capture_output=True, text=True, errors="replace"
    )
    last_words = done.stderr.splitlines()[-1:]
    if not (answer := _ANSWER.search(done.stdout)):  # TensorFlow did not even start.
        return _Trial([], "".join(last_words) or "no answer", tuple(last_words))
    listed, *said = answer[0].splitlines()
    failure = _failure(done.returncode, "".join(said or last_words)) if done.returncode else None
    return _Trial(json.loads(listed), failure, tuple(dict.fromkeys(_REASON.findall(done.stderr))))


def _failure(status: int, last_words: str) -> str:
    if status == -signal.SIGALRM:
        return f"no result in {_SECONDS} s"
    if status < 0:
        return f"a crash with {signal.Signals(-status).name} {last_words}".strip()
    return last_words or f"exit status {status}"


def _explained(card: Json, failure: str) -> str:
    major, minor = card.get("compute_capability") or (None, None)
    if major is None or major in _CAPABILITIES:
        fix = "Check that no other program has filled it, and that CUDA's packages are those of the lock."
    else:
        fix = f"It has compute capability {major}.{minor}, and TensorFlow has code for 6.0 to 9.0."
    return f"A small convolution failed on {card.get('device_name', 'a GPU')} ({failure[:400]}). {fix}"
