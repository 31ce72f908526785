"""`imagepipeline score` beside the bare backbone pass, and its memory at ten times the rows."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.photos import small_photos
from benchmarks.resnet import SETTINGS, beside_the_bare_pass, new_store
from benchmarks.timing import Timed, header, imagepipeline, row
from tests.support.tiny import write_model_json

TRAINING_PHOTOS = 300


def promoted(store: Path, *options: str) -> None:
    """Trains the model "bench" on photos that are never scored."""
    photos = small_photos(TRAINING_PHOTOS, start=1_000_000)
    imagepipeline("run", photos, "--store", store, "--set=name=bench", *options)


def scoring(store: Path, photos: Path) -> tuple[object, ...]:
    return "score", "bench", photos, "--store", store, "--out", store.with_suffix(".parquet")


def uncached(score: Timed, count: int) -> Timed:
    if score.result["work"]["embedded"] != count:
        raise SystemExit(f"Expected to embed {count} photos: {score.result}")
    return score


def speed(scratch: Path, count: int) -> None:
    store, photos = new_store(scratch / "speed"), small_photos(count)
    promoted(store, *SETTINGS)
    score, bare = beside_the_bare_pass(*scoring(store, photos))
    ours = count / uncached(score, count).seconds
    row(
        f"Score {count:,} photos with ResNet-18",
        f"{ours:.1f} a second",
        "the bare backbone pass",
        f"{bare:.1f} a second",
        f"{ours / bare:.0%} of its speed",
    )


def memory(scratch: Path, count: int) -> None:
    model, peaks = write_model_json(scratch / "model.json", outputs=5), []
    for rows in (count, 10 * count):
        promoted(scratch / f"memory-{rows}", f"--set=model.json={model}")
        score = imagepipeline(*scoring(scratch / f"memory-{rows}", small_photos(rows, side=64)))
        peaks.append(uncached(score, rows).peak_mb)
    few, many = peaks
    row(
        f"Score {10 * count:,} photos with a tiny backbone",
        f"{many:.0f} MB",
        f"{count:,} photos",
        f"{few:.0f} MB",
        f"{many / few:.2f}x the peak memory",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=10_000)
    count = parser.parse_args().photos
    header("Work", "Ours", "Beside", "Theirs", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        speed(Path(scratch), count)
        memory(Path(scratch), count)


if __name__ == "__main__":
    main()
