"""Each stage at 100,000 pictures beside itself at 10,000, with a backbone too small to hide anything."""

import tempfile
from pathlib import Path

from benchmarks.photos import small_photos
from benchmarks.timing import Timed, header, imagepipeline, row
from imagepipeline.stages import STAGES
from tests.support.tiny import write_model_json

FEW, MANY = 10_000, 100_000


def stages(count: int) -> tuple[dict[str, Timed], int]:
    """Also gives the number of files in the store afterwards."""
    photos = small_photos(count, side=64)
    with tempfile.TemporaryDirectory() as scratch:
        model, store = write_model_json(Path(scratch, "model.json"), outputs=5), Path(scratch, "store")
        times = {
            "ingest": imagepipeline(
                "stage", "ingest", photos, "--store", store, "--set", f"model.json={model}"
            )
        }
        for stage in STAGES[1:]:
            times[stage] = imagepipeline("stage", stage, times["ingest"].result["run"])
        return times, sum(path.is_file() for path in store.rglob("*"))


def main() -> None:
    (few, few_files), (many, many_files) = stages(FEW), stages(MANY)
    header("Stage", f"{FEW:,} pictures", f"{MANY:,} pictures", "Time", "Peak memory")
    for stage in STAGES:
        one, other = few[stage], many[stage]
        measured = (f"{each.seconds:.1f} s, {each.peak_mb:.0f} MB" for each in (one, other))
        row(stage, *measured, f"{other.seconds / one.seconds:.1f}x", f"{other.peak_mb / one.peak_mb:.2f}x")
    row("files in the store", few_files, many_files, "", "")


if __name__ == "__main__":
    main()
