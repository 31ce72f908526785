"""The pictures that `make run` trains on when it is given none.

They are the 1,797 handwritten digits that scikit-learn ships: Optical Recognition of Handwritten Digits,
by E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository.
"""

from imagepipeline.artifacts import layout
from imagepipeline.artifacts.healing import retry_after_repair
from imagepipeline_data.storage import Location, Store

BACKBONE, SIZE = "resnet18", 64
"""Scans of 8 by 8 pixels gain nothing from more, and a first run should be quick."""


def digits_folder(store: Store) -> Location:
    """Class folders in the store, written the first time that they are asked for."""
    example = layout.EXAMPLES.at(store)
    retry_after_repair(store, lambda: store.build(example, _write).check())
    return example / "digits"


def _write(draft: Location) -> dict[str, int]:
    from PIL import Image
    from sklearn.datasets import load_digits

    digits = load_digits()
    with (draft / "digits").local_draft() as folder:
        for number, (ink, label) in enumerate(zip(digits.images, digits.target, strict=True)):
            (folder / str(label)).mkdir(exist_ok=True)
            picture = Image.fromarray((255 - ink / 16 * 255).astype("uint8"))
            picture.resize((SIZE, SIZE), Image.Resampling.BICUBIC).save(folder / f"{label}/{number:04d}.png")
    return {"pictures": len(digits.images)}
