"""Whether heat maps are faithful: hiding their hottest part lowers the score, and they find a watermark.

The method was chosen on the first 130 flowers of each class, and none of those is used here.
"""

import random
import shutil
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import imagepipeline
from benchmarks.photos import CACHE, DATA
from benchmarks.timing import header, row
from imagepipeline import Model

STORE = CACHE / "explanations-store"
RESNET = ["model.backbone=resnet18", "image.size=160"]
MODELS = {
    "dinov2": ([], 40),
    "resnet": (RESNET, 40),
    "fine-tuned": ([*RESNET, "train.fine_tune={epochs: 1}", "train.keep=last"], 40),
    "pixels": (RESNET, 15),
}
"""The settings, and how many pictures are explained. `pixels` forces the method for other networks."""
SIDE, MARK, GREY = 320, 64, 128
SPECIES, FLOWERS_TO_LEARN, RANDOM_FIFTHS = 12, 260, 4

Box = tuple[int, int, int, int]


def square(file: Path) -> Image.Image:
    return ImageOps.fit(Image.open(file).convert("RGB"), (SIDE, SIDE))


def butterflies() -> Path:
    folder = CACHE / "explained-butterflies"
    for species in sorted(each for each in (DATA / "species").iterdir() if each.is_dir())[:SPECIES]:
        shutil.copytree(species, folder / species.name, dirs_exist_ok=True)
    return folder


def watermarked(file: Path, choose: random.Random) -> tuple[Image.Image, Box]:
    """The mark covers a twenty-fifth of the picture, anywhere."""
    picture, (left, top) = square(file), (choose.randrange(SIDE - MARK) for _ in range(2))
    draw, box = ImageDraw.Draw(picture), (left, top, left + MARK, top + MARK)
    draw.rounded_rectangle(box, 8, "white", "black", 3)
    draw.text((left + MARK / 2, top + MARK / 2), "STOCK\nPHOTO", "black", anchor="mm", font_size=16)
    return picture, box


def marked_flowers() -> tuple[Path, list[tuple[Image.Image, Box]]]:
    """Returns two classes that differ in the mark alone, and more marked pictures."""
    files = [file for each in sorted(DATA.glob("flowers/*/")) for file in sorted(each.glob("*.jpg"))[130:]]
    (choose := random.Random(1)).shuffle(files)
    folder = CACHE / "explained-watermarks"
    for number, file in enumerate(files[:FLOWERS_TO_LEARN]):
        (target := folder / ("marked" if number % 2 else "plain")).mkdir(parents=True, exist_ok=True)
        (watermarked(file, choose)[0] if number % 2 else square(file)).save(target / file.name, quality=92)
    return folder, [watermarked(file, choose) for file in files[FLOWERS_TO_LEARN:][:100]]


def trained(folder: Path, name: str) -> Model:
    name, settings = f"{folder.name}-{name}", MODELS[name][0]
    imagepipeline.run(folder, [f"name={name}", *settings], store=STORE)
    return imagepipeline.load(name, store=STORE)


def without_a_fifth(picture: Image.Image, cells: np.ndarray, choose: np.random.Generator) -> np.ndarray:
    """Paints the fifth of the cells with the highest values grey. Ties are broken at random."""
    order = np.lexsort([choose.random(cells.size), -cells.ravel()])
    chosen = np.isin(np.arange(cells.size), order[: round(cells.size / 5)]).reshape(cells.shape)
    hidden = np.asarray(Image.fromarray(chosen).resize(picture.size, Image.Resampling.NEAREST))
    return np.where(hidden[..., None], GREY, picture).astype(np.uint8)


def deletion(model: Model, folder: Path, count: int) -> list[str]:
    """Returns the mean falls in the score of test pictures' likeliest class, and what a map costs."""
    assert model.release.version
    rows = model.release.version.manifest(["key", "split"]).to_pylist()
    pictures = [square(folder / each["key"]) for each in rows if each["split"] == "test"][:count]
    model.explain(pictures[0], neighbours=0)
    start, choose = time.process_time(), np.random.default_rng(1)
    explanations = model.explain(pictures, neighbours=0)
    explaining, start, falls = time.process_time() - start, time.process_time(), []
    for picture, each in zip(pictures, explanations, strict=True):
        cells, label = np.array(each["map"]), each["map_of"]
        orders = cells, *[np.zeros_like(cells)] * RANDOM_FIFTHS
        answers = model.predict(without_a_fifth(picture, order, choose) for order in orders)
        first, *others = (each["scores"][label] - answer["scores"][label] for answer in answers)
        falls.append([first, np.mean(others)])
    passes = (1 + RANDOM_FIFTHS) * explaining / (time.process_time() - start)
    hottest, anywhere = np.mean(falls, axis=0)
    resampled = choose.choice(falls, (2000, len(falls))).mean(axis=1)
    low = np.quantile(resampled[:, 0] / np.maximum(resampled[:, 1], 1e-6), 0.025)
    return [f"{passes:.1f}", f"{hottest:.3f}", f"{anywhere:.3f}", f"{hottest / anywhere:.1f} ({low:.1f})"]


def pointing(model: Model, marked: list[tuple[Image.Image, Box]]) -> list[str]:
    """Returns how often the hottest cell touches the mark, and how often a random cell would."""
    explanations = model.explain((picture for picture, _ in marked), "marked", neighbours=0)
    hits, luck = [], []
    for each, (_, (left, top, right, bottom)) in zip(explanations, marked, strict=True):
        cells = np.array(each["map"])
        edges = np.linspace(0, SIDE, len(cells) + 1)
        rows, columns = (
            (edges[1:] > low) & (edges[:-1] < high) for low, high in ((top, bottom), (left, right))
        )
        touches = np.outer(rows, columns)
        hits.append(touches.flat[cells.argmax()])
        luck.append(touches.mean())
    return [f"{sum(hits)} of {len(hits)}", f"{np.mean(luck):.0%}"]


def main() -> None:
    species, (flowers, marked) = butterflies(), marked_flowers()
    header(
        "Model",
        "Forward passes",
        "Hottest fifth",
        "Random fifth",
        "Ratio (at least)",
        "Mark found",
        "By luck",
    )
    for name in sys.argv[1:] or MODELS:
        count, of_species, of_marks = MODELS[name][1], trained(species, name), trained(flowers, name)
        forced = patch("imagepipeline.runtime.heat_maps._uses_places", return_value=False)
        with forced if name == "pixels" else nullcontext():
            row(name, *deletion(of_species, species, count), *pointing(of_marks, marked[:count]))


if __name__ == "__main__":
    main()
