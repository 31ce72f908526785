"""Large sets of distinct photos, made by cropping and re-encoding a few real ones."""

import os
import random
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("BENCHMARK_DATA", ROOT.parent / "shared" / "data"))
"""Holds `flowers/`, with class folders of small photos, and `large/`, with photos of 4 to 20 megapixels."""
CACHE = ROOT / ".cache" / "benchmarks"


def small_photos(count: int, *, side: int | None = None, start: int = 0) -> Path:
    """Class folders of crops of the flowers, at about their own size or `side` pixels square."""
    originals = sorted((DATA / "flowers").glob("*/*.jpg"))
    random.Random(0).shuffle(originals)
    return _crops(f"small-{start}-{count}-{side}", originals, range(start, start + count), 0.5, side)


def large_photos(count: int) -> Path:
    return _crops(f"large-{count}", sorted((DATA / "large").glob("*.jpg")), range(count), None, None)


def _crops(name: str, originals: list[Path], numbers: range, least: float | None, side: int | None) -> Path:
    folder = CACHE / name
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        with ProcessPoolExecutor() as pool:
            step = len(originals)
            jobs = [
                pool.submit(_crop, file, numbers[at::step], draft, least, side)
                for at, file in enumerate(originals)
            ]
            for job in jobs:
                job.result()
        draft.rename(folder)
    return folder


def _crop(original: Path, numbers: range, folder: Path, least: float | None, side: int | None) -> None:
    """A crop keeps at least that share of each side and is scaled back, or else keeps 4 MP or more."""
    photo = Image.open(original).convert("RGB")
    for number in numbers:
        choose = random.Random(number)
        floor = least or min(0.99, (4e6 / (photo.width * photo.height)) ** 0.5)
        width, height = (round(length * choose.uniform(floor, 1)) for length in photo.size)
        left, top = choose.randint(0, photo.width - width), choose.randint(0, photo.height - height)
        crop = photo.crop((left, top, left + width, top + height))
        if least:
            crop = crop.resize((side, side) if side else photo.size, Image.Resampling.BILINEAR)
        if choose.random() < 0.5:
            crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        target = folder / (original.parent.name if least else original.stem) / f"{number}.jpg"
        target.parent.mkdir(parents=True, exist_ok=True)
        crop.save(target, quality=88, comment=str(number))
