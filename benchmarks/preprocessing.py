"""Preprocessing beside img2dataset, and beside reduced-size decoding alone."""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image

from benchmarks.photos import CACHE, DATA, distinct_photos, large_photos, small_photos
from benchmarks.timing import Timed, around, header, imagepipeline, row, timed
from imagepipeline_data.cores import usable_cores

SIZE, LARGE = 160, 400
PEER = "img2dataset==1.47.0"


def preprocess(photos: Path, store: str) -> Timed:
    return imagepipeline("run", photos, "--store", store, f"--set=image.size={SIZE}", "--until=preprocess")


def ours(photos: Path) -> float:
    with tempfile.TemporaryDirectory() as store:
        return preprocess(photos, store).seconds


def bytes_in_a_shard(photos: Path) -> float:
    with tempfile.TemporaryDirectory() as store:
        dataset = preprocess(photos, store).result["dataset"]
        shards = Path(dataset["uri"]).glob("*.tfrecord")
        return sum(shard.stat().st_size for shard in shards) / dataset["images"]


def img2dataset(photos: Path) -> float:
    """Its fastest settings for local files: a process for each core, few threads, no hashes and no EXIF."""
    environment, uv = CACHE / "img2dataset", Path(sys.executable).with_name("uv")
    if not (environment / "bin" / "img2dataset").exists():
        subprocess.run(
            [uv, "venv", "--quiet", "--clear", "--python", sys.executable, environment], check=True
        )
        subprocess.run(
            [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", environment, PEER], check=True
        )
    files = sorted(photos.glob("*/*.jpg"), key=lambda file: int(file.stem))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "urls.txt").write_text("\n".join(file.as_uri() for file in files))
        settings = {
            "url_list": f"{scratch}/urls.txt",
            "output_folder": f"{scratch}/out",
            "output_format": "webdataset",
            "image_size": SIZE,
            "resize_mode": "center_crop",
            "encode_quality": 90,
            "processes_count": usable_cores(),
            "thread_count": 2,
            "number_sample_per_shard": len(files) // usable_cores(),
            "compute_hash": None,
            "extract_exif": False,
        }
        arguments = [f"--{name}={value}" for name, value in settings.items()]
        run = timed(environment / "bin" / "img2dataset", *arguments, env={"NO_ALBUMENTATIONS_UPDATE": "1"})
        done = sum(
            json.loads(file.read_text())["successes"] for file in Path(scratch, "out").glob("*_stats.json")
        )
        if done != len(files):
            raise SystemExit(f"img2dataset handled {done} of {len(files)} photos")
    return run.seconds


def _decode(file: Path) -> None:
    with Image.open(file) as photo:
        photo.draft("RGB", (SIZE, SIZE))
        photo.load()


def decoding_alone(photos: Path) -> float:
    started = time.monotonic()
    with ProcessPoolExecutor(usable_cores()) as pool:
        list(pool.map(_decode, photos.glob("*/*.jpg"), chunksize=8))
    return time.monotonic() - started


def in_page_cache(photos: Path) -> Path:
    for file in photos.glob("*/*"):
        file.read_bytes()
    return photos


def small(photos: Path, work: str) -> None:
    own, peer = around(lambda: ours(in_page_cache(photos)), lambda: img2dataset(photos))
    row(work, f"{own:.1f} s", "img2dataset", f"{peer:.1f} s", f"{peer / own:.2f}x as fast")


def large(kind: str) -> None:
    photos = in_page_cache(large_photos(LARGE, progressive=kind == "progressive"))
    own, (peer, floor) = around(lambda: ours(photos), lambda: (img2dataset(photos), decoding_alone(photos)))
    work = f"{LARGE} {kind} JPEGs of 4-20 MP", f"{own:.1f} s"
    row(*work, "img2dataset", f"{peer:.1f} s", f"{peer / own:.2f}x as fast")
    row(*work, "reduced-size decoding alone", f"{floor:.1f} s", f"{floor / own:.0%} of its speed")


def main() -> None:
    header("Work", "Ours", "Beside", "Theirs", "Ratio")
    small(distinct_photos(10_000), "10,000 small photos")
    small(small_photos(10_000), "10,000 crops of 1,500 photos, all with relatives")
    large("progressive")
    large("baseline")
    own, floats = bytes_in_a_shard(DATA / "flowers") / 1000, SIZE * SIZE * 3 * 4 / 1000
    work = "A 160 px flower photo in a shard", f"{own:.1f} kB"
    row(*work, "float32 records", f"{floats:.0f} kB", f"{floats / own:.0f}x smaller")


if __name__ == "__main__":
    main()
