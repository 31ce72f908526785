"""A retraining with 1% more pictures, at a million beside 100,000: its time and peak memory.

    python -m benchmarks.scale [FEW MANY [WIDTH]]

The backbone is too small to hide anything, and takes the default one's path through the code. It gives twice
WIDTH features. A first run of a million is slow, so its store is cached, and each retraining gets a copy.
"""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.photos import CACHE, TINY_SIDE, tiny_table
from benchmarks.timing import Timed, header, imagepipeline, row


def _write_preset(folder: Path, width: int) -> None:
    import keras
    import keras_hub

    keras.utils.set_random_seed(0)
    shapes = {"image_shape": (TINY_SIDE, TINY_SIDE, 3), "position_embedding_shape": (TINY_SIDE, TINY_SIDE)}
    keras_hub.models.DINOV2Backbone(TINY_SIDE // 2, 1, width, 2, 8, **shapes).save_to_preset(folder)
    keras_hub.layers.ImageConverter(scale=[1 / 64] * 3, offset=[-2] * 3).save_to_preset(folder)


def write_job(file: Path, source: dict[str, object], width: int) -> Path:
    if not (preset := CACHE / f"scale-preset-{width}").exists():
        with ProcessPoolExecutor(1) as pool:  # A child's peak memory starts from its parent's.
            pool.submit(_write_preset, preset, width).result()
    model = {"backbone": "dinov2-small", "weights": str(preset)}
    file.write_text(
        json.dumps({"name": "many", "source": source, "image": {"size": TINY_SIDE}, "model": model})
    )
    return file


def tables(count: int) -> list[str]:
    """Returns the first run's pictures, and those that the retraining adds."""
    with ProcessPoolExecutor(1) as pool:
        made = pool.submit(tiny_table, count), pool.submit(tiny_table, count // 100, start=count)
        return [str(each.result()) for each in made]


@contextmanager
def after_the_first_run(count: int, width: int) -> Iterator[tuple[Path, Path]]:
    """Yields the job with 1% more pictures, and a store. Stored files never change, so links are copies."""
    first, [old, new] = CACHE / f"scale-{count}-{width}", tables(count)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        job, store = Path(scratch, "job.yaml"), Path(scratch, "store")
        if not first.exists():
            imagepipeline("run", write_job(job, {"table": old}, width), "--store", store)
            store.rename(first)
        shutil.copytree(first, store, copy_function=os.link)
        yield write_job(job, {"table": [old, new]}, width), store


def _unpack(table: str, folder: Path) -> None:
    for batch in pq.ParquetFile(table).iter_batches(5000):
        for each in batch.to_pylist():
            (folder / each["label"]).mkdir(parents=True, exist_ok=True)
            (folder / each["label"] / each["key"]).write_bytes(each["image"])


def ingest_of_a_folder(count: int, width: int) -> Timed:
    """The same pictures as files. The later stages find them in their caches, whatever the source."""
    with after_the_first_run(count, width) as (job, store), ProcessPoolExecutor(1) as pool:
        write_job(job, {"folder": str(folder := job.parent / "photos")}, width)
        for table in tables(count):
            pool.submit(_unpack, table, folder).result()
            ingested = imagepipeline("stage", "ingest", job, "--store", store)
    return ingested


def retraining(count: int, width: int) -> dict[str, Timed]:
    """One process for all the stages needs more than any of them does alone."""
    with after_the_first_run(count, width) as (job, store):
        retrained = imagepipeline("run", job, "--store", store)
        assert retrained.result["version"] == 2, "A rejection would leave out the packaging."
    return {"`run` on Parquet": retrained, "ingest of a folder": ingest_of_a_folder(count, width)}


def main(few: int = 100_000, many: int = 1_000_000, width: int = 64) -> None:
    small, large = retraining(few, width), retraining(many, width)
    header("Work", f"{few:,} pictures", f"{many:,} pictures", "CPU time", "Bytes for each further picture")
    for stage, one, other in zip(small, small.values(), large.values(), strict=True):
        measured = (f"{each.cpu_seconds:.0f} CPU s, {each.peak_mb:.0f} MB" for each in (one, other))
        slope = (other.peak_mb - one.peak_mb) * 2**20 / (many - few)
        row(stage, *measured, f"{other.cpu_seconds / one.cpu_seconds:.1f}x", f"{slope:.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
