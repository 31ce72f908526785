"""What YARN costs: the wait for the first step, and what two workers lose to each other.

Needs a cluster on this machine: `make cluster-up`, and its env.sh.
"""

import argparse
import itertools
import json
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.timing import header, imagepipeline, row, suspended
from imagepipeline.launch import worker
from imagepipeline.launch.task import ENVIRONMENT_VARIABLE
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.documents import read_json

BEAM_ON_THIS_HOST = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
PICTURES_EACH = 170
"""Four steps an epoch."""
TURN_SECONDS = 1


def exported(store: Store, job: dict[str, Any]) -> str:
    """A run that is ready to train."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        shared = {"name": "yarn", "source": {"synthetic": 600}, "preprocess": {"runner": BEAM_ON_THIS_HOST}}
        json.dump(shared | job, file)
        file.flush()
        return imagepipeline("run", file.name, "--store", store.root, "--until", "export").result["run"]


def seconds_until(words: str, *command: object) -> float:
    """From the start of a process to the first line that it prints with these words."""
    started, lines, seconds = time.monotonic(), [], None
    arguments = [sys.executable, "-m", *map(str, command)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout or ():
            lines.append(line)
            if seconds is None and words in line:
                seconds = time.monotonic() - started
    if seconds is None or process.returncode:
        raise SystemExit("".join(lines))
    return seconds


def first_step(store: Store, repeats: int) -> None:
    def ours(seed: int) -> float:
        job = {
            "image": {"size": 32},
            "model": {"factory": "bare_task:build"},
            "code": [str(Path(__file__).with_name("bare_task.py"))],
            "train": {"steps": 2, "log_every_steps": 1, "seed": seed},
            "cluster": {"launcher": "yarn"},
        }
        return seconds_until("Step 1 of", "imagepipeline", "stage", "train", exported(store, job))

    cold = ours(0)
    (environment,) = (store / "environments").entries()
    archive = store / f"environments/{environment.name}/environment.tar"
    pairs = [
        (ours(seed), seconds_until("First step", "benchmarks.bare_tf_yarn", archive))
        for seed in range(1, 1 + repeats)
    ]
    cached, bare = map(min, zip(*pairs, strict=True))
    row(
        "First step, environment cached",
        f"{cached:.1f} s",
        f"bare tf-yarn: {bare:.1f} s",
        f"{cached / bare:.2f}x",
    )
    row("First step, environment still to be packed", f"{cold:.0f} s", "", "")


def scaling(store: Store, size: int, epochs: int) -> None:
    def prepared(seed: int, workers: int) -> str:
        train = {"epochs": epochs, "batch_size": 32, "batch_per_worker": True, "threads": 1, "seed": seed}
        job = {
            "name": f"scaling-{workers}",
            "source": {"synthetic": PICTURES_EACH * (1 + workers)},
            "image": {"size": size},
            "model": {"backbone": "resnet18", "pretrained": False},
            "train": train | {"patience": None, "validation": {"steps": 1}},
            "cluster": {"launcher": "yarn", "worker": {"instances": workers}},
        }
        return exported(store, job)

    def rates(run: str) -> list[float]:
        """Leaves out the first epoch, which traces, and the last, which a trainer may have to itself."""
        folder = imagepipeline("stage", "train", run).result["training"]["folder"]
        history = read_json(store / folder / "history.json")["epochs"]
        return [epoch["pictures_per_second"] * len(sides) for epoch in history[1:-1]]

    sides = [prepared(0, 1)], [prepared(1, 0), prepared(2, 0)]
    rested: set[psutil.Process] = set()
    with ThreadPoolExecutor(3) as pool:
        trainings = [pool.submit(rates, run) for side in sides for run in side]
        # The sides take turns, so each has the cores for half of every second that its own clock counts.
        for resting in itertools.cycle(sides):
            if all(training.done() for training in trainings):
                break
            with suspended(workers := workers_of(resting)):
                time.sleep(TURN_SECONDS)
            rested.update(workers)
    pair, *singles = (training.result() for training in trainings)
    if len(rested) != 4:
        raise SystemExit(f"Four workers should take turns, but {len(rested)} were found on this machine.")
    together, apart = statistics.harmonic_mean(pair), sum(map(statistics.harmonic_mean, singles))
    by_epoch = [both / (one + other) for both, one, other in zip(pair, *singles, strict=True)]
    row(
        f"Two one-core workers, ResNet-18 at {size} px",
        f"{together:.1f} pictures/s",
        f"two independent trainers: {apart:.1f}",
        f"{together / apart:.0%} (epochs: {min(by_epoch):.0%} to {max(by_epoch):.0%})",
    )


def workers_of(runs: list[str]) -> list[psutil.Process]:
    """The processes on this machine that train these runs."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cmdline()[-1:] == [worker.__name__]:
                task = process.environ().get(ENVIRONMENT_VARIABLE, "")
                found += [process for run in runs if run in task]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default="hdfs:///tmp", help="where to make a store")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--epochs", type=int, default=14)
    options = parser.parse_args()
    store = Store.at(f"{options.folder}/imagepipeline-benchmark-{secrets.token_hex(4)}")
    header("Work", "Ours", "Beside", "Ratio")
    try:
        first_step(store, options.repeats)
        scaling(store, options.size, options.epochs)
    finally:
        store.root.remove()


if __name__ == "__main__":
    main()
