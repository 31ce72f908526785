"""The memory and the time of `imagepipeline score` at ten times the pictures, with a tiny model."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.photos import TINY_CLASSES, TINY_SIDE, small_photos, tiny_table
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


def job_for(source: dict[str, Path], file: Path) -> Path:
    file.write_text(json.dumps({"source": source}, default=str))
    return file


def check_rows(scores: Path, table: Path) -> None:
    keys = [pq.read_table(file, columns=["key"])["key"] for file in (scores, table)]
    if keys[0] != keys[1]:
        raise SystemExit(f"{scores} does not have one row for each picture of {table}, in order")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pictures", type=int, nargs=2, default=(100_000, 1_000_000), metavar=("FEW", "MANY")
    )
    counts = parser.parse_args().pictures
    with tempfile.TemporaryDirectory() as folder:
        scratch, first, again = Path(folder), [], []
        model = write_model_json(scratch / "model.json", outputs=TINY_CLASSES, size=TINY_SIDE)
        training = job_for({"table": tiny_table(2000, start=10_000_000)}, scratch / "bench.yaml")
        imagepipeline("run", training, "--store", scratch / "trained", f"--set=model.json={model}")
        for count in counts:
            store = shutil.copytree(scratch / "trained", scratch / str(count))
            command = scoring(store, job_for({"table": tiny_table(count)}, scratch / "scored.yaml"))
            first.append(uncached(imagepipeline(*command), count))
            again.append(imagepipeline(*command))
        for count in counts:  # Last, since Linux counts this process's peak as that of its children too.
            check_rows(scratch / f"{count}.parquet", tiny_table(count))
    header(
        "Score a Parquet file",
        *(f"{count:,} pictures" for count in counts),
        "Time",
        "CPU time",
        "Peak memory",
    )
    for title, (few, many) in {"The first time": first, "Again": again}.items():
        row(
            title,
            *(
                f"{each.seconds:.0f} s, {each.cpu_seconds:.0f} CPU s, {each.peak_mb:.0f} MB"
                for each in (few, many)
            ),
            f"{many.seconds / few.seconds:.1f}x",
            f"{many.cpu_seconds / few.cpu_seconds:.1f}x",
            f"{many.peak_mb / few.peak_mb:.2f}x",
        )


if __name__ == "__main__":
    main()
