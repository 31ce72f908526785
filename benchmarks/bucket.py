"""What a store on S3 costs: the requests of an unchanged run, and a retraining with 20 ms added to each.

It needs `make .cache/s3/bin/weed`, and starts itself again in a network namespace once the weights are here.
"""

import os
import shutil
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import weights
from benchmarks.photos import DATA
from benchmarks.retraining import HELD_BACK, promoted
from benchmarks.timing import Timed, header, imagepipeline, row
from imagepipeline_data import cache
from tests.support import s3, tiny
from tests.support.training import SOLVED

DELAY_SECONDS, ROUNDS = 0.02, 5
SIZES, PICTURES_PER_SEGMENT = (300, 6000), 20
"""Real segments hold about 3,000 pictures, so the last store has as many as one of a million."""


def run(source: Path, store: object) -> Timed:
    return imagepipeline("run", source, "--store", store)


def retraining(scratch: Path, proxy: s3.Proxy) -> None:
    photos = shutil.copytree(DATA / "flowers", scratch / "flowers")
    for folder in filter(Path.is_dir, photos.iterdir()):
        for file in sorted(folder.iterdir())[-HELD_BACK:]:
            file.unlink()
    shutil.copytree(weights.store_for(()) / "weights", scratch / "first/weights")
    run(photos, scratch / "first")
    rounds = [
        (shutil.copytree(scratch / "first", scratch / f"disk-{n}"), s3.new_prefix()) for n in range(ROUNDS)
    ]
    for stores in rounds:
        s3.sync(*stores)
        for store in stores:  # It leaves in a copied store what the first run would have left there.
            run(photos, store)
    shutil.copytree(DATA / "flowers", photos, dirs_exist_ok=True)
    proxy.before, pairs = lambda _: time.sleep(DELAY_SECONDS), []
    for stores in rounds:
        os.sync()
        proxy.requests.clear()
        pairs.append([promoted(run(photos, store)) for store in stores])
    disk, bucket = map(statistics.median, zip(*pairs, strict=True))
    ratios = ", ".join(f"{far / near:.2f}x" for near, far in pairs)
    row(
        "Flowers, retrained with a tenth more",
        len(proxy.requests),
        f"{bucket:.1f} s",
        f"{disk:.1f} s",
        ratios,
    )
    proxy.requests.clear()
    disk, bucket = (run(photos, store).seconds for store in stores)
    row(
        "Flowers, unchanged", len(proxy.requests), f"{bucket:.1f} s", f"{disk:.1f} s", f"{bucket / disk:.2f}x"
    )


def unchanged(scratch: Path, proxy: s3.Proxy) -> None:
    """The first run, in this process, cuts its segments short."""
    import imagepipeline as api

    proxy.before, add = lambda _: None, cache.SegmentWriter.add

    def add_to_a_small_segment(writer: cache.SegmentWriter, *value: object, **facts: object) -> None:
        add(writer, *value, **facts)
        if len(writer._rows) >= PICTURES_PER_SEGMENT:
            writer.flush()

    cache.SegmentWriter.add = add_to_a_small_segment
    for count in SIZES:
        job, store = (
            tiny.write_job(scratch / str(count), preprocess=tiny.ONE_WORKER, **SOLVED),
            s3.new_prefix(),
        )
        tiny.write_photos(job.parent / "photos", numbers=range(count // 3))
        api.run(job, store=store)
        counts = []
        for _ in range(5):  # The history grows by an entry each time.
            proxy.requests.clear()
            if run(job, store).result["verdict"]["outcome"] != "unchanged":
                raise SystemExit("Expected an unchanged run.")
            counts.append(len(proxy.requests))
        row(f"{count:,} tiny pictures, unchanged", f"{min(counts)} to {max(counts)}", "", "", "")


def main() -> None:
    parts = [part for part in (retraining, unchanged) if part.__name__ in (sys.argv[1:] or part.__name__)]
    if len(socket.if_nameindex()) > 1:
        if retraining in parts:
            weights.exported()
        isolated = Path(__file__).parents[1] / "tests/servers/on-loopback"
        os.execv(isolated, [isolated, sys.executable, "-m", __spec__.name, *sys.argv[1:]])
    header("Work", "Requests", "On S3, with 20 ms added", "On a disk", "Ratio")
    with tempfile.TemporaryDirectory() as scratch, s3.seaweed(Path(scratch)), s3.Proxy() as proxy:
        os.environ["AWS_ENDPOINT_URL"] = proxy.url
        for part in parts:
            part(Path(scratch), proxy)


if __name__ == "__main__":
    main()
