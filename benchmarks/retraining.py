"""What a first model, a second one and a retraining cost in time and in bytes, with the default backbone."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import weights
from benchmarks.photos import CACHE, DATA, distinct_photos
from benchmarks.timing import Command, Timed, command, header, in_turns, row, timed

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


def run(photos: Path, store: Path) -> Command:
    return command("run", photos, "--store", store)


def promoted(done: Timed) -> float:
    if not done.result["verdict"]["promoted"]:
        raise SystemExit(f"Expected a promotion: {done.result['verdict']}")
    return done.seconds


def counted(photos: Path) -> int:
    return len(list(photos.glob("*/*.jpg")))


def beside_the_script(work: str, photos: Path, store: Path) -> None:
    done, peer = in_turns(run(photos, store), script(photos, store))
    ours, theirs = promoted(done), peer.seconds
    row(work, f"{ours:.1f} s", "the script", f"{theirs:.1f} s", f"{theirs / ours:.2f}x as fast")


def flowers(scratch: Path) -> None:
    photos, store = shutil.copytree(DATA / "flowers", scratch / "flowers"), weights.new_store(scratch / "new")
    for folder in filter(Path.is_dir, photos.iterdir()):
        for file in sorted(folder.iterdir())[-HELD_BACK:]:
            file.unlink()
    count = counted(photos)
    beside_the_script(f"{count:,} flowers to a promoted model", photos, store)
    whole, before = megabytes(store)
    row("The store after that", f"{whole:.0f} MB", "", "", "")

    shutil.copytree(DATA / "flowers", photos, dirs_exist_ok=True)
    beside_the_script(f"Again with {counted(photos) - count} more", photos, store)
    row("What that adds, shards aside", f"{megabytes(store)[1] - before:.1f} MB", "", "", "")
    row("Again, unchanged", f"{timed(*run(photos, store)).seconds:.1f} s", "", "", "")

    others = shutil.copytree(distinct_photos(count * 5 // 4), scratch / "others")
    shutil.rmtree(min(others.iterdir()))  # Another number of classes, so that only the backbone is shared.
    beside_the_script(f"A second model, of {counted(others):,} other photos", others, store)


def many(scratch: Path) -> None:
    store = weights.new_store(scratch / "many")
    photos = shutil.copytree(distinct_photos(MANY), scratch / "photos")
    first = promoted(timed(*run(photos, store)))
    shutil.copytree(distinct_photos(MANY // 10, start=MANY), photos, dirs_exist_ok=True)
    again = promoted(timed(*run(photos, store)))
    work = f"{MANY:,} photos with 10% more"
    row(work, f"{again:.1f} s", "our first run", f"{first:.1f} s", f"{again / first:.1%}")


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
