"""The accuracy of int8 beside float32, in the product's own five-fold cross-validation on the same folds."""

import argparse
import gzip
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import imagepipeline
from benchmarks.photos import DATA
from benchmarks.timing import header, row

BACKBONES = {"dinov2-small": [], "resnet18": ["model.backbone=resnet18", "image.size=160"]}
CLOTHES = 1500
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's dataset-fashion-mnist puts it."""


def clothes(archives: Path, folder: Path, count: int = CLOTHES) -> Path:
    """The first test pictures of Zalando Research's Fashion-MNIST, with their labels."""

    def values(name: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((archives / name).read_bytes()), np.uint8, offset=header_bytes)

    pictures = values("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    for number, label in enumerate(values("t10k-labels-idx1-ubyte.gz", 8)[:count]):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pictures[number]).save(folder / f"{label}/{number}.png")
    return folder


def accuracy(source: Path, settings: list[str], store: Path) -> float:
    result = imagepipeline.run(source, [*settings, "train.folds=5"], store=store, until="evaluate")
    return result["metrics"]["cross_validation"]["accuracy"]["mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--fashion-mnist", type=Path, default=FASHION_MNIST, help="the folder of its archives"
    )
    archives = parser.parse_args().fashion_mnist
    header("Pictures", "Backbone", "float32", "int8", "Difference")
    with tempfile.TemporaryDirectory() as scratch:
        sources = {"Flowers": DATA / "flowers", "Fashion-MNIST": clothes(archives, Path(scratch, "clothes"))}
        for title, source in sources.items():
            for name, settings in BACKBONES.items():
                exact, rough = (
                    accuracy(source, [*settings, f"model.precision={each}"], Path(scratch, "store"))
                    for each in ("float32", "int8")
                )
                row(
                    title, f"`{name}`", f"{exact:.3f}", f"{rough:.3f}", f"{100 * (rough - exact):+.1f} points"
                )


if __name__ == "__main__":
    main()
