import io

import numpy as np
import pytest
from PIL import Image

from imagepipeline_data.images.decode import UnreadablePicture, prepare
from imagepipeline_data.images.progressive import without_fine_detail
from imagepipeline_data.images.recipe import Recipe


def noise(mode="RGB", **options):
    """The comment holds the bytes that end a file, as an EXIF thumbnail does."""
    samples = np.random.default_rng(0).integers(0, 256, (520, 700, 3), dtype=np.uint8)
    Image.fromarray(samples).convert(mode).save(file := io.BytesIO(), "JPEG", comment=b"\xff\xd9", **options)
    return file.getvalue()


@pytest.mark.parametrize("size", [64, 128], ids=["an eighth", "a quarter"])
@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"restart_marker_rows": 1}, {"mode": "L"}, {"mode": "CMYK"}], ids=str
)
def test_a_progressive_jpeg_gives_the_very_pixels_of_a_baseline_one(options, size):
    progressive = noise(progressive=True, **options)
    assert len(without_fine_detail(progressive)) < 0.9 * len(progressive)
    assert prepare(progressive, Recipe(size=size)) == prepare(noise(**options), Recipe(size=size))


def test_one_that_is_cut_short_in_its_fine_detail_is_still_rejected():
    with pytest.raises(UnreadablePicture, match="cut short"):
        prepare(noise(progressive=True)[:-1000], Recipe(size=64))


def test_a_scan_without_a_header_is_left_for_the_decoder_to_refuse():
    damaged = noise(progressive=True)[:-2] + b"\xff\xda\x00\x02\xff\xd9"
    assert without_fine_detail(damaged).endswith(damaged[-6:])
