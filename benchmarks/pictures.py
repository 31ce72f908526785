"""What a chosen framing and a measured range gain, and the false alarms for blanks and shortcuts."""

import random
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

import imagepipeline
from benchmarks.photos import DATA
from benchmarks.timing import header, row
from imagepipeline.artifacts.runs import Run
from imagepipeline.gate.shortcuts import find_shortcuts
from imagepipeline_data.images.decode import prepare
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.sources.labelling import ONE_LABEL

EACH, SIDE, SPLITS = 100, 96, 200
Edit = Callable[[Image.Image, random.Random], Image.Image]


def strip(photo: Image.Image, choose: random.Random, size: tuple[int, int]) -> Image.Image:
    """Puts the photo anywhere along a strip of blotches."""
    ground = Image.frombytes("RGB", (6, 6), choose.randbytes(108)).point(lambda level: 90 + level // 4)
    ground, side = ground.resize(size, Image.Resampling.BICUBIC), min(size)
    left, top = (choose.randint(0, length - side) for length in size)
    ground.paste(ImageOps.fit(photo, (side, side)), (left, top))
    return ground


def at_one_end(photo: Image.Image, choose: random.Random) -> Image.Image:
    """Puts a small photo in the outer third of a strip of 2:1."""
    ground = strip(Image.new("RGB", (1, 1), "grey"), choose, (400, 200))
    ground.paste(ImageOps.fit(photo, (130, 130)), (choose.choice((0, 270)), 35))
    return ground


def scan(photo: Image.Image, choose: random.Random, black: float, white: float, kind: str) -> Image.Image:
    """Makes the photo deep and grey, with a few hot pixels."""
    samples = black + np.asarray(ImageOps.fit(photo, (160, 160)).convert("L")) / 255 * (white - black)
    samples.flat[choose.sample(range(samples.size), 20)] = 65535
    return Image.fromarray(samples.astype(kind))


FRAMINGS: dict[str, Edit] = {
    "Photos as they are": lambda photo, _: photo,
    "2:1, the subject anywhere": partial(strip, size=(400, 200)),
    "2:1, a small subject at one end": at_one_end,
    "1:3, the subject anywhere": partial(strip, size=(200, 600)),
    "5:1, the subject anywhere": partial(strip, size=(1000, 200)),
    "3:1, cut from the middle of a photo": lambda photo, _: ImageOps.fit(photo, (330, 110)),
}
DEPTHS: dict[str, Edit] = {
    "33,000 to 36,900": partial(scan, black=33000, white=36900, kind="uint16"),
    "12 bits": partial(scan, black=0, white=4095, kind="uint16"),
    "Floats from 2,000 to 2,500": partial(scan, black=2000, white=2500, kind="float32"),
}


def written(edit: Edit, scratch: str) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="set", dir=scratch))
    for label in filter(Path.is_dir, (DATA / "flowers").iterdir()):
        (folder / label.name).mkdir()
        for file in sorted(label.glob("*.jpg"))[-EACH:]:
            picture = edit(Image.open(file).convert("RGB"), random.Random(file.name))
            picture.save(folder / label.name / f"{file.stem}.tif")
    return folder


def trained(folder: Path, *settings: str) -> tuple[str, Recipe]:
    """Returns the out-of-fold accuracy, and the recipe."""
    settings = ("model.backbone=resnet18", f"image.size={SIDE}", "preprocess.max_rejected=1", *settings)
    result = imagepipeline.run(folder, settings, store=folder.with_name("store"), until="train")
    return f"{result['training']['validation']['accuracy']:.1%}", Run.open(result["run"]).job.image


def false_alarms(name: str) -> None:
    """The model beside the cues guesses, which makes a false alarm as likely as it can be."""
    rows = [
        {"label": file.parent.name} | prepare(file.read_bytes(), Recipe(size=SIDE)).traits._asdict()
        for file in sorted((DATA / name).rglob("*.*"))
        if file.suffix in (".jpg", ".png")
    ]
    pictures, alarms = pa.Table.from_pylist(rows), {None: 0, 150: 0}
    for seed in range(SPLITS):
        for count in alarms:
            choose = np.random.default_rng(seed)
            some = pictures.take(choose.permutation(len(rows))[:count])
            some = some.append_column("predicted", some["label"].take(choose.permutation(len(some))))
            some = some.append_column("split", [np.where(choose.random(len(some)) < 0.7, "train", "test")])
            alarms[count] += bool(find_shortcuts(some, some["label"].unique().to_pylist(), ONE_LABEL))
    row(name, f"{sum(each['is_blank'] for each in rows)} of {len(rows):,}", *map(str, alarms.values()))


def main() -> None:
    header("Set", "Taken for blank", f"Shortcuts in {SPLITS} splits", "The same with 150 pictures")
    for name in ("flowers", "species", "cells", "butterflies"):
        false_alarms(name)
    with tempfile.TemporaryDirectory() as scratch:
        header("Pictures", "Chosen", "`crop`", "`stretch`", "`pad`")
        for title, edit in FRAMINGS.items():
            chosen = trained(folder := written(edit, scratch))[1].resize
            scores = (trained(folder, f"image.resize={each}")[0] for each in ("crop", "stretch", "pad"))
            row(title, f"`{chosen}`", *scores)
        header("Values", "Measured range", "Accuracy with it", "With 0 to 65,535")
        for title, edit in DEPTHS.items():
            score, recipe = trained(folder := written(edit, scratch))
            row(title, str(recipe.range), score, trained(folder, "image.range=[0, 65535]")[0])


if __name__ == "__main__":
    main()
