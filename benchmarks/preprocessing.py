"""Preprocessing beside img2dataset, and beside reduced-size decoding alone."""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image

from benchmarks.photos import CACHE, large_photos, small_photos
from benchmarks.timing import Timed, header, imagepipeline, row, timed
from imagepipeline_data.beam.runner import usable_cores

SIZE = 160
PEER = "img2dataset==1.47.0"


def ours(photos: Path) -> tuple[Timed, float]:
    """Also gives the bytes that a picture takes in a shard."""
    with tempfile.TemporaryDirectory() as store:
        run = imagepipeline(
            "run", photos, "--store", store, "--set", f"image.size={SIZE}", "--until", "preprocess"
        )
        dataset = run.result["dataset"]
        return run, sum(shard.stat().st_size for shard in Path(dataset["uri"]).glob("*.tfrecord")) / dataset[
            "images"
        ]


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


def main() -> None:
    small, large = small_photos(10_000), large_photos(1000)
    for file in (*small.glob("*/*"), *large.glob("*/*")):
        file.read_bytes()  # Everybody starts with the files in the page cache.
    header("Work", "Ours", "Beside", "Theirs", "Ratio")
    (run, picture_bytes), peer = ours(small), img2dataset(small)
    row(
        "10,000 small photos",
        f"{run.seconds:.1f} s",
        "img2dataset",
        f"{peer:.1f} s",
        f"{peer / run.seconds:.2f}x as fast",
    )
    run, peer, floor = ours(large)[0], img2dataset(large), decoding_alone(large)
    work, seconds = "1,000 photos of 4-20 MP", f"{run.seconds:.1f} s"
    row(work, seconds, "img2dataset", f"{peer:.1f} s", f"{peer / run.seconds:.2f}x as fast")
    row(
        work,
        seconds,
        "reduced-size decoding alone",
        f"{floor:.1f} s",
        f"{floor / run.seconds:.0%} of its speed",
    )
    floats = SIZE * SIZE * 3 * 4
    smaller = f"{floats / picture_bytes:.0f}x smaller"
    row(
        "A 160 px picture in a shard",
        f"{picture_bytes / 1000:.1f} kB",
        "float32 records",
        f"{floats / 1000:.0f} kB",
        smaller,
    )


if __name__ == "__main__":
    main()
