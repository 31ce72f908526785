import io
import itertools
import random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from imagepipeline_data.images.decode import prepare
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.splits.duplicates import as_matrix, components, near_any, near_pairs


def fingerprint_of(picture, kind="JPEG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return prepare(file.getvalue(), Recipe(size=64)).fingerprint


def groups_of(fingerprints):
    return components(len(fingerprints), near_pairs(as_matrix(fingerprints)))


def scaled(picture, factor):
    return picture.resize([round(side * factor) for side in picture.size], Image.Resampling.BICUBIC)


def trimmed(picture, share=0.02):
    x, y = (round(side * share) for side in picture.size)
    return picture.crop((x, y, picture.width - x, picture.height - y))


def signed(picture):
    picture = picture.copy()
    ImageDraw.Draw(picture).text((6, picture.height - 20), "(c) 2026", font=ImageFont.load_default(14))
    return picture


def logo(word, colour="black"):
    picture = Image.new("RGB", (300, 200), "white")
    ImageDraw.Draw(picture).text((150, 100), word, colour, ImageFont.load_default(44), anchor="mm")
    return picture


@pytest.fixture(scope="module")
def flowers(shared_data):
    files = sorted((shared_data / "flowers").glob("*/*.jpg"))
    return files, [prepare(file.read_bytes(), Recipe(size=64)).fingerprint for file in files]


def share_found(flowers, copy_of, every):
    files, originals = flowers
    chosen = range(0, len(files), every)
    groups = groups_of([*originals, *(copy_of(Image.open(files[at]).convert("RGB")) for at in chosen)])
    return np.mean(groups[chosen] == groups[len(files) :])


def test_resized_reencoded_copies_join_their_originals(flowers):
    choose = random.Random(0)

    def copy_of(picture):
        return fingerprint_of(scaled(picture, choose.uniform(0.3, 1.4)), quality=choose.randint(40, 95))

    assert share_found(flowers, copy_of, every=3) >= 0.99


@pytest.mark.parametrize(
    "edit", [lambda picture: ImageEnhance.Brightness(picture).enhance(1.15), trimmed, signed]
)
def test_lightly_edited_copies_join_their_originals(flowers, edit):
    assert share_found(flowers, lambda picture: fingerprint_of(edit(picture)), every=10) >= 0.9


def test_different_photos_stay_apart(flowers):
    assert len(set(groups_of(flowers[1]))) >= 1490  # The set holds a few true copies.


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


def test_plain_colours_and_recoloured_shapes_are_not_copies():
    plain = [Image.new("RGB", (64, 64), (level, 100, 100)) for level in range(0, 250, 2)]
    shapes = [logo("Shape", colour) for colour in ("red", "green", "blue")]
    assert len(set(groups_of([fingerprint_of(each, "PNG") for each in plain + shapes]))) == len(plain) + 3


def test_near_any_looks_only_across_the_two_sets():
    one, other, third = (Image.effect_mandelbrot((200, 200), (x, -1, x + 1, 0), 30) for x in (-2, -1.2, -0.3))
    asked = [fingerprint_of(each) for each in (scaled(one, 0.7), other, scaled(other, 0.7))]
    assert near_any(asked, [fingerprint_of(one), fingerprint_of(third)]).tolist() == [True, False, False]
    assert near_any(asked, []).tolist() == [False] * 3
