"""A picture whose colour gives its class away in one corner, and the check that a map finds that."""

import numpy as np
from PIL import Image

from tests.support import tiny


def red_corner(width=56):
    """Grey, but for the top right quarter of the central square."""
    picture = Image.new("RGB", (width, 56), (110, 110, 110))
    picture.paste(tiny.picture("red", 0, (28, 28)), (width // 2, 0))
    return picture


def assert_finds_the_corner(explanation, width=56):
    heat = np.asarray(
        Image.fromarray(np.float32(explanation["map"])).resize((width, 56), Image.Resampling.BOX)
    )
    assert explanation["map_of"] == "red" and heat.max() == 1
    assert heat[:28, width // 2 : width // 2 + 28].sum() > 0.7 * heat.sum()
