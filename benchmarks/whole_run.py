"""Photos to a promoted model on a frozen ResNet-18: the first time, and unchanged."""

import tempfile
from pathlib import Path

from benchmarks.photos import DATA, small_photos
from benchmarks.resnet import SETTINGS, beside_the_bare_pass, keras_peer, new_store
from benchmarks.timing import Timed, header, imagepipeline, row, timed


def ours(photos: Path, store: Path) -> Timed:
    return imagepipeline("run", photos, "--store", store, *SETTINGS)


def flowers(scratch: Path) -> None:
    run = ours(DATA / "flowers", new_store(scratch / "flowers-store"))
    fit = timed(*keras_peer("frozen_fit")).result
    row(
        "1,500 flowers",
        f"{run.seconds:.1f} s, accuracy {run.result['metrics']['accuracy']:.3f}",
        "Keras `fit`, 50 epochs (2 timed, then scaled)",
        f"{fit['seconds']:.0f} s, accuracy {fit['accuracy']:.3f}",
        f"{fit['seconds'] / run.seconds:.1f}x as fast",
    )


def ten_thousand(scratch: Path) -> None:
    photos, store = small_photos(10_000), new_store(scratch / "store")
    first, speed = beside_the_bare_pass("run", photos, "--store", store, *SETTINGS)
    bare = 10_000 / speed
    row(
        "10,000 photos",
        f"{first.seconds:.1f} s",
        "the bare backbone pass",
        f"{bare:.1f} s",
        f"{first.seconds / bare:.2f}x its time",
    )
    again = ours(photos, store).seconds
    share = f"{again / first.seconds:.1%} of its time"
    row("Again, unchanged", f"{again:.1f} s", "the first run", f"{first.seconds:.1f} s", share)


def main() -> None:
    header("Work", "Ours", "Beside", "Theirs", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        flowers(Path(scratch))
        ten_thousand(Path(scratch))


if __name__ == "__main__":
    main()
