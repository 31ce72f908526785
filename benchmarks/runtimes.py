"""Today's whole processes beside those of the first release, which ran everything on TensorFlow."""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.photos import small_photos
from benchmarks.resnet import SETTINGS as RESNET
from benchmarks.scoring import TRAINING_PHOTOS, uncached
from benchmarks.timing import Command, Timed, header, in_turns, row, timed
from tests.support.release import FIRST_RELEASE, SOURCE_ROOTS, TODAY, Release

SCORED, TRAINED, COLD_STARTS = 5000, 10_000, 5
BACKBONES = {"the default backbone": (), "ResNet-18": RESNET}


@dataclass(frozen=True)
class Side:
    """One release's code, with the settings of one model and a store that holds only pretrained weights."""

    release: Release
    settings: Sequence[str]
    store: Path

    def command(self, *arguments: object) -> Command:
        path = ":".join(str(self.release.tree / root) for root in SOURCE_ROOTS.values())
        program = "env", f"PYTHONPATH={path}", sys.executable, "-m", "imagepipeline"
        return *program, *arguments, "--store", self.store, "--json"

    def run(self, photos: Path) -> Command:
        return self.command("run", photos, "--set=name=bench", *self.settings)


def sides(scratch: Path, old: Release, settings: Sequence[str] = ()) -> list[Side]:
    """The first release, today's in float32, and today's in int8."""
    kinds = (old, settings), (TODAY, settings), (TODAY, (*settings, "--set=model.precision=int8"))
    folders = [Path(tempfile.mkdtemp(dir=scratch)) for _ in kinds]
    fetching = Side(old, settings, scratch / "fetched")  # The first release cannot read what today's stores.
    timed(*fetching.run(small_photos(TRAINING_PHOTOS, start=1_000_000)), "--until=export")
    for folder in folders:
        shutil.copytree(fetching.store / "weights", folder / "weights")
    return [Side(*kind, folder) for kind, folder in zip(kinds, folders, strict=True)]


def promoted(runs: Sequence[Timed]) -> list[float]:
    if not all(run.result["verdict"]["promoted"] for run in runs):
        raise SystemExit(f"Expected promotions: {runs}")
    return [run.seconds for run in runs]


def compare(work: str, theirs: float, *ours: float) -> None:
    cells = [f"{seconds:.1f} s, {theirs / seconds:.2f}x" for seconds in ours]
    row(work, f"{theirs:.1f} s", *cells, *[""] * (2 - len(cells)))


def scoring(scratch: Path, old: Release) -> None:
    photos, few = small_photos(SCORED), small_photos(TRAINING_PHOTOS, start=1_000_000)
    for name, settings in BACKBONES.items():
        three = sides(scratch, old, settings)
        promoted([timed(*side.run(few)) for side in three])
        bare = [(sys.executable, "-m", "benchmarks.bare_openvino", side.store) for side in three[1:]]
        scores = [side.command("score", "bench", photos, "--out", f"{side.store}.csv") for side in three]
        results = in_turns(*scores, *bare)
        seconds = [uncached(each, SCORED).seconds for each in results[:3]]
        compare(f"`score` {SCORED:,} photos with {name}", *seconds)
        compare("Bare OpenVINO on as many", seconds[0], *(SCORED / each.result for each in results[3:]))

        one = [side.command("predict", "bench", min(photos.rglob("*.jpg"))) for side in three]
        rounds = [[timed(*command).seconds for command in one] for _ in range(COLD_STARTS)]
        compare("`predict` one picture from a cold start", *map(statistics.median, zip(*rounds, strict=True)))


def training(scratch: Path, old: Release) -> None:
    runs = in_turns(*(side.run(small_photos(TRAINED)) for side in sides(scratch, old)))
    compare(f"{TRAINED:,} photos to a promoted model", *promoted(runs))


def main() -> None:
    parts = {part.__name__: part for part in (scoring, training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    chosen = parser.parse_args().only
    header("Work", FIRST_RELEASE, "float32", "int8")
    with tempfile.TemporaryDirectory() as scratch:
        old = Release.unpack(FIRST_RELEASE, Path(scratch) / "release")
        timed(sys.executable, "-m", "compileall", old.tree)
        for name in chosen:
            parts[name](Path(scratch), old)


if __name__ == "__main__":
    main()
