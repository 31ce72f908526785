"""The memory and the time of `imagepipeline score` at ten times the pictures, with a tiny model."""

import argparse
import json
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.photos import TINY_CLASSES, TINY_SIDE, small_photos, tiny_table
from benchmarks.timing import Timed, header, imagepipeline, row
from tests.support.tiny import write_model_json

TRAINING_PHOTOS = 300
SOURCES = {
    "table": "a Parquet file",
    "percent": "a tenth of a Parquet file",
    "pixels": "a manifest with its pixels in Parquet",
    "folder": "folders of 1,000 files, in two processes",
}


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


def job_for(source: dict[str, object], file: Path, workers: int = 0) -> Path:
    file.write_text(
        json.dumps({"source": source, "cluster": {"worker": {"instances": workers}}}, default=str)
    )
    return file


def check_rows(scores: Path, table: Path, share: float) -> None:
    scored, listed = (pq.read_table(file, columns=["key"])["key"].to_pylist() for file in (scores, table))
    names = [key.rpartition("/")[2] for key in scored]
    if len(names) != share * len(listed) or names != sorted({*names} & {*listed}):
        raise SystemExit(f"{scores} does not have one row for each chosen picture of {table}, in order")


def source_of(kind: str, count: int, place: Path) -> dict[str, object]:
    table = tiny_table(count)
    if kind == "pixels":
        keys = pq.read_table(table, columns=["key"])["key"][::-1]
        pq.write_table(pa.table({"path": keys}), manifest := place.with_suffix(".list.parquet"))
        return {"manifest": manifest, "pixels": table}
    if kind == "folder":
        for batch in pq.ParquetFile(table).iter_batches(1000):
            (folder := place.with_suffix(".photos") / batch["key"][0].as_py()[:4]).mkdir(parents=True)
            for each in batch.to_pylist():
                (folder / each["key"]).write_bytes(each["image"])
        return {"folder": folder.parent}
    return {"table": table, "percent": 10 if kind == "percent" else 100}


def scored_twice(trained: Path, store: Path, kind: str, count: int) -> tuple[Timed, Timed]:
    shutil.copytree(trained, store)
    with ProcessPoolExecutor(1) as pool:  # A child's peak memory starts from its parent's.
        source = pool.submit(source_of, kind, count, store).result()
    command = scoring(store, job_for(source, store.with_suffix(".yaml"), workers=int(kind == "folder")))
    return uncached(imagepipeline(*command), count // 10 if kind == "percent" else count), imagepipeline(
        *command
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pictures", type=int, nargs=2, default=(100_000, 1_000_000), metavar=("FEW", "MANY")
    )
    parser.add_argument("--source", choices=SOURCES, default="table")
    (few, many), kind = parser.parse_args().pictures, parser.parse_args().source
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        model = write_model_json(scratch / "model.json", outputs=TINY_CLASSES, size=TINY_SIDE)
        training = job_for({"table": tiny_table(2000, start=10_000_000)}, scratch / "bench.yaml")
        imagepipeline("run", training, "--store", scratch / "trained", f"--set=model.json={model}")
        # The few come before and after the many, since a shared machine's speed drifts.
        counts = {"before": few, "between": many, "after": few}
        runs = [
            scored_twice(scratch / "trained", scratch / name, kind, count) for name, count in counts.items()
        ]
        for name, count in counts.items():  # Last, since Linux counts this process's peak for its children.
            check_rows(scratch / f"{name}.parquet", tiny_table(count), 0.1 if kind == "percent" else 1)
    header(
        f"Score {SOURCES[kind]}",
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
