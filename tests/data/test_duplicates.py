import itertools

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from imagepipeline_data.splits.duplicates import near_any
from imagepipeline_data.splits.fingerprints import Fingerprints
from tests.support import photos
from tests.support.near_copies import NearCopyTests, fingerprint_of, groups_of, scaled


def logo(word, colour="black"):
    picture = Image.new("RGB", (300, 200), "white")
    ImageDraw.Draw(picture).text((150, 100), word, colour, ImageFont.load_default(44), anchor="mm")
    return picture


class TestPhotos(NearCopyTests):
    @pytest.fixture(scope="class")
    @classmethod
    def originals(cls):
        return [photos.scene(number, (320, 240)) for number in range(900)]


def test_logos_do_not_collapse_but_their_copies_are_found():
    words = [
        "".join(parts)
        for parts in itertools.product(
            ["Al", "Bo", "Ce", "Du", "Wi"], ["ra", "to", "mi", "ke"], ["x", "n", "s"]
        )
    ]
    logos = [logo(word) for word in words]
    groups = groups_of(
        [
            *(fingerprint_of(each, "PNG") for each in logos),
            *(fingerprint_of(scaled(each, 0.6)) for each in logos),
        ]
    )
    assert np.bincount(groups[: len(logos)]).max() <= 3
    assert (groups[: len(logos)] == groups[len(logos) :]).all()


def test_handwritten_digits_do_not_chain_into_groups():
    from sklearn.datasets import load_digits

    digits = load_digits()
    groups = groups_of(
        [fingerprint_of(Image.fromarray(255 - (ink * 15).astype("uint8")), "PNG") for ink in digits.images]
    )
    assert np.bincount(groups).max() <= 15
    assert (digits.target[groups] == digits.target).all()


def test_a_long_chain_of_lookalikes_is_no_group_of_copies():
    scenes = [photos.scene(number) for number in range(5)]
    fading = [Image.blend(*pair, step / 8) for pair in itertools.pairwise(scenes) for step in range(8)]
    assert np.bincount(groups_of([fingerprint_of(each) for each in fading])).max() <= 13


def test_plain_colours_and_recoloured_shapes_are_not_copies():
    plain = [Image.new("RGB", (64, 64), (level, 100, 100)) for level in range(0, 250, 2)]
    shapes = [logo("Shape", colour) for colour in ("red", "green", "blue")]
    assert len(set(groups_of([fingerprint_of(each, "PNG") for each in plain + shapes]))) == len(plain) + 3


def test_near_any_looks_only_across_the_two_sets():
    one, other, third = (Image.effect_mandelbrot((200, 200), (x, -1, x + 1, 0), 30) for x in (-2, -1.2, -0.3))
    asked = [fingerprint_of(each) for each in (scaled(one, 0.7), other, scaled(other, 0.7))]
    assert near_any(
        Fingerprints.of(asked), Fingerprints.of([fingerprint_of(one), fingerprint_of(third)])
    ).tolist() == [True, False, False]
    assert near_any(Fingerprints.of(asked), Fingerprints.of([])).tolist() == [False] * 3
