"""Large sets of distinct pictures: crops of a few real photos, or tiny ones made of noise."""

import functools
import io
import os
import random
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

ROOT = Path(__file__).parents[1]
DATA = Path(
    os.environ.get("BENCHMARK_DATA") or os.environ.get("SAMPLE_DATA", ROOT.parent / "shared" / "data")
)
"""Holds `flowers/`, with class folders of small photos, and `large/`, with photos of 4 to 20 megapixels."""
CACHE = ROOT / ".cache" / "benchmarks"

TINY_SIDE, TINY_CLASSES = 32, 5
_GROUP_ROWS = 5000

Edit = Callable[[Image.Image, random.Random], Image.Image]


def small_photos(count: int, *, side: int | None = None, start: int = 0) -> Path:
    """Class folders of crops of the flowers, scaled back to their own size or to `side` pixels square."""
    return _flowers("small", _zoomed, count, side, start)


def distinct_photos(count: int, *, side: int | None = None, start: int = 0) -> Path:
    """Class folders like those of `small_photos`, without relatives: each has corners of four flowers."""
    return _flowers("distinct", _quartered, count, side, start)


def _flowers(kind: str, edit: Callable[..., Image.Image], count: int, side: int | None, start: int) -> Path:
    originals = sorted((DATA / "flowers").glob("*/*.jpg"))
    random.Random(0).shuffle(originals)
    labelled = {file: file.parent.name for file in originals}
    name, numbers = f"{kind}-{start}-{count}-{side}", range(start, start + count)
    return _copies(name, labelled, numbers, functools.partial(edit, side=side), False)


def large_photos(count: int, *, progressive: bool) -> Path:
    """Crops of nearly the whole of each large photo, as progressive JPEGs or as baseline ones."""
    labelled = {file: file.stem for file in sorted((DATA / "large").glob("*.jpg"))}
    edit = functools.partial(_cropped, least=0.95)
    name = f"large-{count}-{'progressive' if progressive else 'baseline'}"
    return _copies(name, labelled, range(count), edit, progressive)


def tiny_table(count: int, *, start: int = 0) -> Path:
    """One Parquet file of tiny JPEGs, with `key`, `label` and `image`. A shorter one has its first rows."""
    file = CACHE / f"tiny-{start}-{count}.parquet"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft, numbers = file.with_suffix(f".{os.getpid()}.draft"), range(start, start + count)
        schema = pa.schema([("key", pa.string()), ("label", pa.string()), ("image", pa.binary())])
        with pq.ParquetWriter(draft, schema) as writer:
            for at in range(0, count, _GROUP_ROWS):
                writer.write_table(pa.Table.from_pylist(_tiny_rows(numbers[at : at + _GROUP_ROWS]), schema))
        draft.rename(file)
    return file


def _tiny_rows(numbers: range) -> list[dict[str, object]]:
    """Random blotches around a colour for each class. The classes overlap, so a head has work to do."""
    colours = np.random.default_rng(0).uniform(80, 176, (TINY_CLASSES, 3))
    noise = np.random.default_rng(numbers.start).normal(0, 1, (len(numbers), 7, 6, 3))
    rows: list[dict[str, object]] = []
    for number, own in zip(numbers, noise, strict=True):
        label = number % TINY_CLASSES
        blotches = (colours[label] + 12 * own[0, 0] + 45 * own[1:]).clip(0, 255).astype("uint8")
        picture = Image.fromarray(blotches).resize((TINY_SIDE, TINY_SIDE), Image.Resampling.BILINEAR)
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=88)
        rows.append({"key": f"{number:07d}.jpg", "label": f"class{label}", "image": jpeg.getvalue()})
    return rows


def _cropped(photo: Image.Image, choose: random.Random, least: float) -> Image.Image:
    """Keeps at least that share of each side."""
    width, height = (round(length * choose.uniform(least, 1)) for length in photo.size)
    left, top = choose.randint(0, photo.width - width), choose.randint(0, photo.height - height)
    return photo.crop((left, top, left + width, top + height))


def _zoomed(photo: Image.Image, choose: random.Random, side: int | None) -> Image.Image:
    return _cropped(photo, choose, 0.5).resize(
        (side, side) if side else photo.size, Image.Resampling.BILINEAR
    )


def _quartered(photo: Image.Image, choose: random.Random, side: int | None) -> Image.Image:
    whole = Image.new("RGB", (side, side) if side else photo.size)
    width, height = ((length + 1) // 2 for length in whole.size)
    classmates = _thumbnails(photo.info["folder"])
    for corner in ((0, 0), (width, 0), (0, height), (width, height)):
        part = _cropped(choose.choice(classmates), choose, 0.5).resize(
            (width, height), Image.Resampling.BILINEAR
        )
        whole.paste(part.transpose(choose.choice(list(Image.Transpose)[:2])), corner)
    return whole


@functools.cache
def _thumbnails(folder: Path) -> list[Image.Image]:
    return [Image.open(file).convert("RGB").reduce(2) for file in sorted(folder.glob("*.jpg"))]


def _copies(name: str, labelled: dict[Path, str], numbers: range, edit: Edit, progressive: bool) -> Path:
    folder = CACHE / name
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        with ProcessPoolExecutor() as pool:
            jobs = [
                pool.submit(_copy, file, numbers[at :: len(labelled)], draft / label, edit, progressive)
                for at, (file, label) in enumerate(labelled.items())
            ]
            for job in jobs:
                job.result()
        draft.rename(folder)
    return folder


def _copy(original: Path, numbers: range, folder: Path, edit: Edit, progressive: bool) -> None:
    photo = Image.open(original).convert("RGB")
    photo.info["folder"] = original.parent
    for number in numbers:
        choose = random.Random(number)
        copy = edit(photo, choose)
        if choose.random() < 0.5:
            copy = copy.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        folder.mkdir(parents=True, exist_ok=True)
        copy.save(folder / f"{number}.jpg", quality=88, progressive=progressive, comment=str(number))
