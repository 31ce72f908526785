"""ResNet-18 at 160 px, as several benchmarks use it."""

import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks import weights
from benchmarks.timing import Timed, imagepipeline

SETTINGS = ("--set=model.backbone=resnet18", "--set=image.size=160")


def new_store(folder: Path) -> Path:
    return weights.new_store(folder, *SETTINGS)


def keras_peer(name: str) -> list[str]:
    return [sys.executable, "-m", "benchmarks.keras_peers", name, weights.exported(*SETTINGS)]


def beside_the_bare_pass(*arguments: object) -> tuple[Timed, float]:
    """A command of ours, and the bare backbone's pictures a second.

    They take turns of a few seconds, since a shared machine's speed drifts more than they differ.
    """
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(keras_peer("bare_pass"), text=True, **options) as peer:
        speeds = []

        def turn() -> None:
            print(file=peer.stdin, flush=True)
            speeds.append(float(peer.stdout.readline()))

        turn()  # The first pays for tracing.
        return imagepipeline(*arguments, between=turn), statistics.fmean(speeds[1:])
