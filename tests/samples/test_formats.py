"""Files from public test suites of picture formats."""

import numpy as np

from imagepipeline_data.images.decode import pixels, prepare
from imagepipeline_data.images.isolation import prepare_all
from imagepipeline_data.images.recipe import Recipe
from tests.support.sources import contents, listed


def test_every_sample_format_decodes_and_twins_agree(sample_data, store):
    files = contents(listed(store, folder=sample_data / "formats"))
    dark = [files.pop(f"pillow/{name}.tif") for name in ("16bit.cropped", "16bit.MM.cropped", "12in16bit")]
    assert all("image.range" in str(each) for each in prepare_all(dark, Recipe(size=32)))
    for file, white in zip(dark, (700, 700, 30), strict=True):
        assert np.ptp(pixels(prepare(file, Recipe(size=64, range=(0, white))).jpeg)) > 50
    prepared = prepare_all(files.values(), Recipe(size=32, resize="stretch"))
    decoded = {key: pixels(each.jpeg).astype(float) for key, each in zip(files, prepared, strict=True)}
    assert len(decoded) == 238
    twins = {
        "exif-orientation/Landscape_1.jpg": "exif-orientation/Landscape_",
        "exif-orientation/Portrait_1.jpg": "exif-orientation/Portrait_",
        "pillow/hopper.png": ("pillow/hopper.", "pillow/hopper_orientation", "pillow/hopper_lzw"),
        "pillow/g4_orientation_1.tif": "pillow/g4_orientation_6",
        "pillow/pil_sample_rgb.jpg": ("pillow/pil_sample_cmyk", "pillow/tiff_strip_cmyk"),
        "pillow/tiff_16bit_RGB_target.png": "pillow/tiff_16bit_RGB.",
        "pngsuite/tp1n3p08.png": ("pngsuite/tbbn2", "pngsuite/tbbn3", "pngsuite/tbg", "pngsuite/tbr"),
    }
    for reference, prefixes in twins.items():
        differences = [
            np.abs(decoded[key] - decoded[reference]).mean() for key in files if key.startswith(prefixes)
        ]
        assert max(differences) < 10, reference
