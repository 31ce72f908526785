"""What a first model, a second one and a retraining cost in time and in bytes, with the default backbone."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import weights
from benchmarks.photos import CACHE, DATA, small_photos
from benchmarks.runtimes import Side, promoted
from benchmarks.timing import Command, header, in_turns, row, timed
from tests.support.release import SECOND_RELEASE, TODAY, Release

HELD_BACK, MANY = 27, 10_000
"""Of each class of flowers, and in the large set."""


def script(photos: Path, store: Path) -> Command:
    """It reads the weights that the store has fetched, so neither side downloads."""
    if not (python := CACHE / "torch/bin/python").exists():
        create = "micromamba", "create", "--quiet", "--yes", "--channel=conda-forge", "--prefix"
        subprocess.run([*create, python.parents[1], "python=3.11", "pytorch-cpu=2.13"], check=True)
        install = (
            Path(sys.executable).with_name("uv"),
            "pip",
            "install",
            "--quiet",
            "--compile-bytecode",
            "--python",
            python,
        )
        subprocess.run([*install, "transformers", "scikit-learn", "pillow"], check=True)
    offline = "env", "HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1"
    return *offline, python, Path(__file__).with_name("torch_peer.py"), photos, *(store / "weights").iterdir()


def megabytes(store: Path) -> tuple[float, float]:
    """Returns the size of all files, and of all but the shards."""
    sizes = {file: file.stat().st_size / 1e6 for file in store.rglob("*") if file.is_file()}
    return sum(sizes.values()), sum(size for file, size in sizes.items() if file.suffix != ".tfrecord")


def beside(work: str, ours: float, peer: str, theirs: float) -> None:
    row(work, f"{ours:.1f} s", peer, f"{theirs:.1f} s", f"{theirs / ours:.2f}x as fast")


def flowers(scratch: Path) -> None:
    photos = shutil.copytree(DATA / "flowers", scratch / "flowers")
    for folder in filter(Path.is_dir, photos.iterdir()):
        for file in sorted(folder.iterdir())[-HELD_BACK:]:
            file.unlink()
    count = len(list(photos.glob("*/*.jpg")))
    new = Side(TODAY, (), weights.new_store(scratch / "new"))
    first, peer = in_turns(new.run(photos), script(photos, new.store))
    beside(f"{count:,} flowers to a promoted model", *promoted([first]), "the script", peer.seconds)
    whole, before = megabytes(new.store)
    row("The store after that", f"{whole:.0f} MB", "", "", "")

    old = Side(Release.unpack(SECOND_RELEASE, scratch / "release"), (), scratch / "old")
    timed(sys.executable, "-m", "compileall", old.release.tree)
    timed(*old.run(photos))  # It fetches the weights again, since it cannot read ours.
    old_before = megabytes(old.store)[1]
    shutil.copytree(DATA / "flowers", photos, dirs_exist_ok=True)
    ours, theirs = promoted(in_turns(new.run(photos), old.run(photos)))
    beside(f"Again with {len(list(photos.glob('*/*.jpg'))) - count} more", ours, SECOND_RELEASE, theirs)
    added, old_added = megabytes(new.store)[1] - before, megabytes(old.store)[1] - old_before
    row("What that adds, shards aside", f"{added:.1f} MB", SECOND_RELEASE, f"{old_added:.0f} MB", "")

    others = shutil.copytree(small_photos(count * 5 // 4), scratch / "others")
    shutil.rmtree(min(others.iterdir()))  # Another number of classes, so that only the backbone is shared.
    second, peer = in_turns(new.command("run", others), script(others, new.store))
    work = f"A second model, of {len(list(others.glob('*/*.jpg'))):,} other photos"
    beside(work, *promoted([second]), "the script", peer.seconds)


def many(scratch: Path) -> None:
    side = Side(TODAY, (), weights.new_store(scratch / "many"))
    photos = shutil.copytree(small_photos(MANY), scratch / "photos")
    first = timed(*side.run(photos))
    shutil.copytree(small_photos(MANY // 10, start=MANY), photos, dirs_exist_ok=True)
    then, now = promoted([first, again := timed(*side.run(photos))])
    row(
        f"{MANY:,} photos with 10% more",
        f"{now:.1f} s",
        "our first run",
        f"{then:.1f} s",
        f"{now / then:.1%}",
    )
    print(f"\nIts stages, in seconds: {again.result['seconds']}")


def main() -> None:
    parts = {part.__name__: part for part in (flowers, many)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    chosen = parser.parse_args().only
    header("Work", "Ours", "Beside", "Theirs", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        for name in chosen:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
