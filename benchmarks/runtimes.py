"""`score` beside its limit, the bare runtime, and `predict` from a cold start."""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.photos import distinct_photos
from benchmarks.scoring import promoted, scoring, uncached
from benchmarks.timing import command, header, imagepipeline, in_turns, row
from benchmarks.weights import new_store

SCORED, COLD_STARTS = 2000, 5


def measure(store: Path, precision: str) -> None:
    photos = distinct_photos(SCORED)
    promoted(store, f"--set=model.precision={precision}")
    bare_command = sys.executable, "-m", "benchmarks.bare_openvino", store, SCORED
    score, bare = in_turns(command(*scoring(store, photos)), bare_command)
    one = "predict", "bench", min(photos.rglob("*.jpg")), "--store", store
    cold = statistics.median(imagepipeline(*one).seconds for _ in range(COLD_STARTS))
    seconds = uncached(score, SCORED).seconds, bare.seconds, cold
    row(precision, *(f"{each:.1f} s" for each in seconds), f"{bare.seconds / score.seconds:.0%}")


def main() -> None:
    header("Precision", f"`score` {SCORED:,} photos", "Bare OpenVINO", "`predict` one", "Of the bare speed")
    with tempfile.TemporaryDirectory() as scratch:
        for precision in ("float32", "int8"):
            measure(new_store(Path(scratch, precision)), precision)


if __name__ == "__main__":
    main()
