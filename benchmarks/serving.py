"""`serve` beside `score` with the default backbone, and the server's memory under overload."""

import argparse
import collections
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

from benchmarks.photos import small_photos
from benchmarks.scoring import promoted, scoring, uncached
from benchmarks.timing import header, imagepipeline, row
from benchmarks.weights import new_store
from tests.support.serving import Server, body_of, serving

PHOTOS, BATCH, CLIENTS, TURN_SECONDS = 2000, 16, 2, 2
CROWD = 64
"""Twice the requests that the server lets in."""


def load(server: Server, bodies: Iterator[bytes], clients: int, seconds: float) -> collections.Counter[int]:
    """Counts the answers by their status. Each client sends its next request as soon as it has an answer."""
    url, deadline = f"{server.url}/v1/models/{server.name}:predict", time.monotonic() + seconds

    def ask(_: int) -> list[int]:
        statuses = []
        with httpx.Client(trust_env=False, verify=False, timeout=120) as client:
            while time.monotonic() < deadline:
                statuses.append(client.post(url, content=next(bodies)).status_code)
        return statuses

    with ThreadPoolExecutor(clients) as pool:
        return collections.Counter(itertools.chain.from_iterable(pool.map(ask, range(clients))))


def speed(server: Server, bodies: Iterator[bytes], store: Path) -> None:
    served, seconds = 0, 0.0

    def turn() -> None:
        nonlocal served, seconds
        started = time.monotonic()
        served += BATCH * load(server, bodies, CLIENTS, TURN_SECONDS)[200]
        seconds += time.monotonic() - started

    score = uncached(imagepipeline(*scoring(store, small_photos(PHOTOS)), between=turn), PHOTOS)
    ours, theirs = served / seconds, PHOTOS / score.seconds
    header("`serve`, batches of 16 from two clients", f"`score`, {PHOTOS:,} photos", "Ratio")
    row(f"{ours:.1f} a second", f"{theirs:.1f} a second", f"{ours / theirs:.0%}")


def overload(server: Server, bodies: Iterator[bytes], minutes: int) -> None:
    header("Minute", "Answers by status", "Resident memory, with the decoders")
    process = psutil.Process(server.process.pid)
    for minute in range(1, minutes + 1):
        statuses = load(server, bodies, CROWD, 60)
        memory = sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
        row(minute, dict(sorted(statuses.items())), f"{memory >> 20} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("speed", "overload"))
    parser.add_argument("--minutes", type=int, default=10, help="of overload")
    options = parser.parse_args()
    files = [file.read_bytes() for file in sorted(small_photos(PHOTOS).rglob("*.jpg"))[:: PHOTOS // 1000]]
    batches = (files[at : at + BATCH] for at in range(0, len(files) - BATCH, BATCH))
    bodies = itertools.cycle([json.dumps(body_of(*batch)).encode() for batch in batches])
    with tempfile.TemporaryDirectory() as scratch:
        promoted(store := new_store(Path(scratch, "store")))
        with serving(Path(scratch), "bench", "--store", store, python=sys.executable) as server:
            if options.only != "overload":
                speed(server, bodies, store)
                print()
            if options.only != "speed":
                overload(server, bodies, options.minutes)


if __name__ == "__main__":
    main()
