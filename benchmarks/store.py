"""What an old, large store costs a small run, and what checksums cost any run."""

import secrets
import statistics
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.photos import DATA, small_photos
from benchmarks.resnet import SETTINGS, new_store
from benchmarks.timing import header, imagepipeline, row, timed
from imagepipeline.artifacts import layout
from imagepipeline.cli import main as command_line
from imagepipeline_data import cache, records
from imagepipeline_data.storage import Store, documents, outputs, spans
from imagepipeline_data.storage.layout import PICTURES

SEGMENTS, ENTRIES, PHOTOS, ROUNDS = 2000, 500, 200, 5


def small_run(store: Path, number: int) -> float:
    """Each number has photos of its own, and so the same work to do in either store."""
    photos = small_photos(PHOTOS, start=number * PHOTOS)
    return imagepipeline("run", photos, "--store", store, *SETTINGS, "--set", "image.size=64").seconds


def fill_caches(store: Store) -> None:
    """Adds other jobs' entries to the very caches that the runs use. A lookup never reads their values."""
    for kind in (PICTURES, layout.FEATURES):
        [folder] = {segment.parent for segment, _ in kind.find(store)}
        for _ in range(SEGMENTS):
            with cache.Cache(store, folder).writer() as writer:
                for _ in range(ENTRIES):
                    writer.add(secrets.token_hex(20), b"x")


def growth(scratch: Path) -> None:
    new, old = (new_store(scratch / name) for name in ("new", "old"))
    for store in (new, old):
        small_run(store, 0)
    fill_caches(Store.at(old))
    rounds = [[small_run(store, number) for store in (old, new)] for number in range(1, ROUNDS + 2)]
    for work, some in (("The run that catalogues them", rounds[:1]), ("Each later run", rounds[1:])):
        ours, theirs = map(statistics.median, zip(*some, strict=True))
        row(work, f"{ours:.1f} s", f"{theirs:.1f} s", f"{ours / theirs:.2f}x")


def checksums(scratch: Path) -> None:
    run = ("run", DATA / "flowers", "--store", new_store(scratch / "flowers"), *SETTINGS)
    for work, more in (
        ("A first run", ()),
        ("Another head", ("--set", "train.epochs=31")),
        ("Unchanged", ("--set", "train.epochs=31")),
    ):
        whole = timed(sys.executable, "-m", "benchmarks.store", *run, *more)
        spent = float(whole.printed.splitlines()[-1])
        row(work, f"{spent:.3f} s", f"{whole.seconds:.1f} s", f"{spent / whole.seconds:.1%}")


def run_with_checksums_clocked() -> None:
    """Runs a command, and prints the seconds in which it made or checked checksums, reading included."""
    seconds: list[float] = []

    def clocked(function: Callable) -> Callable:
        def call(*arguments: object) -> object:
            started = time.perf_counter()
            result = function(*arguments)
            seconds.append(time.perf_counter() - started)
            return result

        return call

    for owner, name in (
        *((module, "checksum") for module in (cache, records, spans)),
        *((documents, "_checksum"), (outputs, "_crc"), (zipfile.ZipFile, "testzip")),
    ):
        setattr(owner, name, clocked(getattr(owner, name)))
    try:
        command_line()
    finally:
        print(sum(seconds))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        header(f"{PHOTOS} photos", f"With {SEGMENTS:,} segments in each cache", "In a new store", "Ratio")
        growth(Path(scratch))
        print()
        header("1,500 flowers", "Checksums", "The whole run", "Share")
        checksums(Path(scratch))


if __name__ == "__main__":
    run_with_checksums_clocked() if sys.argv[1:] else main()
