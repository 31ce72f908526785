"""Fashion-MNIST as class folders: pictures that are unlike photos."""

import gzip
from pathlib import Path

import numpy as np
from PIL import Image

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
