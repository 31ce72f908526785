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


def scored_twice(trained: Path, store: Path, count: int) -> tuple[Timed, Timed]:
    shutil.copytree(trained, store)
    command = scoring(store, job_for({"table": tiny_table(count)}, store.with_suffix(".yaml")))
    return uncached(imagepipeline(*command), count), imagepipeline(*command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pictures", type=int, nargs=2, default=(100_000, 1_000_000), metavar=("FEW", "MANY")
    )
    few, many = parser.parse_args().pictures
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        model = write_model_json(scratch / "model.json", outputs=TINY_CLASSES, size=TINY_SIDE)
        training = job_for({"table": tiny_table(2000, start=10_000_000)}, scratch / "bench.yaml")
        imagepipeline("run", training, "--store", scratch / "trained", f"--set=model.json={model}")
        # The few come before and after the many, since a shared machine's speed drifts.
        counts = {"before": few, "between": many, "after": few}
        runs = [scored_twice(scratch / "trained", scratch / name, count) for name, count in counts.items()]
        for name, count in counts.items():  # Last, since Linux counts this process's peak for its children.
            check_rows(scratch / f"{name}.parquet", tiny_table(count))
    header(
        "Score a Parquet file",
        *(f"{count:,} pictures" for count in counts.values()),
        "Time",
        "CPU time",
        "Memory",
    )
    for title, three in zip(("The first time", "Again"), zip(*runs, strict=True), strict=True):
        figures = [(each.seconds, each.cpu_seconds, each.peak_mb) for each in three]
        ratios = (2 * between / (before + after) for before, between, after in zip(*figures, strict=True))
        row(
            title,
            *("{:.0f} s, {:.0f} CPU s, {:.0f} MB".format(*each) for each in figures),
            *(f"{each:.2f}x" for each in ratios),
        )


if __name__ == "__main__":
    main()
