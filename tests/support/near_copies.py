"""How well copies of photos are found. A subclass supplies the photos, as the fixture `originals`."""

import io
import random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from imagepipeline_data.images.decode import prepare
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.relatives.links import components
from imagepipeline_data.splits.duplicates import near_pairs
from imagepipeline_data.splits.fingerprints import Fingerprints


def fingerprint_of(picture, kind="JPEG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return prepare(file.getvalue(), Recipe(size=64)).fingerprint


def groups_of(fingerprints):
    return components(len(fingerprints), near_pairs(Fingerprints.of(fingerprints)))


def scaled(picture, factor):
    return picture.resize([round(side * factor) for side in picture.size], Image.Resampling.BICUBIC)


def brightened(picture):
    return ImageEnhance.Brightness(picture).enhance(1.15)


def trimmed(picture, share=0.02):
    x, y = (round(side * share) for side in picture.size)
    return picture.crop((x, y, picture.width - x, picture.height - y))


def signed(picture):
    picture = picture.copy()
    ImageDraw.Draw(picture).text((6, picture.height - 20), "(c) 2026", font=ImageFont.load_default(14))
    return picture


class NearCopyTests:
    @pytest.fixture(scope="class")
    @classmethod
    def fingerprints(cls, originals):
        return [fingerprint_of(each, quality=95) for each in originals]

    @pytest.fixture
    def share_found(self, originals, fingerprints):
        def share_found(copy_of, every):
            chosen = range(0, len(originals), every)
            groups = groups_of([*fingerprints, *(copy_of(originals[at]) for at in chosen)])
            return np.mean(groups[chosen] == groups[len(originals) :])

        return share_found

    def test_resized_reencoded_copies_join_their_originals(self, share_found):
        choose = random.Random(0)

        def copy_of(picture):
            return fingerprint_of(scaled(picture, choose.uniform(0.3, 1.4)), quality=choose.randint(40, 95))

        assert share_found(copy_of, every=3) >= 0.99

    @pytest.mark.parametrize("edit", [brightened, trimmed, signed])
    def test_lightly_edited_copies_join_their_originals(self, share_found, edit):
        assert share_found(lambda picture: fingerprint_of(edit(picture)), every=10) >= 0.9

    def test_different_photos_stay_apart(self, fingerprints):
        assert len(set(groups_of(fingerprints))) >= 0.993 * len(fingerprints)  # A few are true copies.
