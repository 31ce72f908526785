"""A picture with nothing to see is rejected, and one with very little is not."""

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageDraw

from imagepipeline_data.beam.settings import PreprocessSettings
from imagepipeline_data.errors import UserError
from imagepipeline_data.images.decode import prepare
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.pictures import picture_cache
from imagepipeline_data.selection import select_pictures
from imagepipeline_data.sources.labelling import SEVERAL_LABELS
from imagepipeline_data.sources.listing import Record, table_of
from tests.support import photos
from tests.support.sources import encoded, photo

RECIPE = Recipe(size=32)


def noise(mean, deviation):
    return Image.fromarray(
        np.random.default_rng(0).normal(mean, deviation, (240, 320, 3)).clip(0).astype("uint8")
    )


def drawn(side, line, paper="white", ink="black"):
    ImageDraw.Draw(picture := Image.new("RGBA", (side, side), paper)).line(line, ink)
    return picture


@pytest.mark.parametrize(
    ("picture", "kind", "is_blank"),
    [
        pytest.param(Image.new("L", (99, 70)), "JPEG", True, id="black"),
        pytest.param(Image.new("RGB", (99, 70), (0, 90, 200)), "WEBP", True, id="one colour"),
        pytest.param(noise(5, 2), "PNG", True, id="a lens cap"),
        pytest.param(noise(8, 4), "JPEG", True, id="a lens cap, compressed"),
        pytest.param(drawn(64, (9, 9, 50, 50), (0, 0, 0, 0), "white"), "PNG", True, id="white on nothing"),
        pytest.param(photos.scene(1).point(lambda level: level * 0.03), "JPEG", False, id="very dark"),
        pytest.param(
            Image.blend(noise(6, 3), photos.scene(1, (320, 240)), 0.015), "PNG", False, id="dark grain"
        ),
        pytest.param(drawn(1000, (400, 400, 600, 500)), "PNG", False, id="a thin stroke"),
        pytest.param(drawn(1000, (400, 400, 450, 420)).convert("L"), "JPEG", False, id="a short stroke"),
        pytest.param(drawn(200, (3, 3, 4, 4), "black", "white"), "PNG", False, id="a star in a corner"),
        pytest.param(noise(128, 30), "PNG", False, id="a fine texture"),
    ],
)
def test_blank_means_one_colour_and_noise(picture, kind, is_blank):
    for size in (32, 154):
        assert prepare(encoded(picture, kind), Recipe(size=size)).traits.is_blank is is_blank


@pytest.fixture(params=["decoded today", "decoded by 0.1.0"])
def rejected(store, request):
    """Takes each class's numbers of photos and of blanks, and returns the keys that are rejected."""
    cache = picture_cache(store, RECIPE)

    def rejected(classes, version=None, labelling=(), **settings):
        files = {
            f"{label}/{kind}{number}": photo(number)
            if kind == "photo"
            else encoded(Image.new("L", (9, 9), 77))
            for label, counts in classes.items()
            for kind, count in zip(("photo", "blank"), counts, strict=True)
            for number in range(count)
        }
        with cache.writer() as writer:
            for key, file in files.items():
                jpeg, fingerprint, traits = prepare(file, RECIPE)
                noted = traits._asdict() if request.param == "decoded today" else {}
                writer.add(key, jpeg, fingerprint=fingerprint, **noted)
        records = table_of(Record(key, key.partition("/")[0], key) for key in files)
        then = version and (lambda: pa.table({"sha1": list(version), "label": list(version.values())}))
        selection = select_pictures(
            records, cache, {}, PreprocessSettings(**settings), *labelling, trained_on=then
        )
        assert all("blank" in reason for reason in selection.rejected["reason"].to_pylist())
        return selection.rejected["key"].to_pylist()

    return rejected


def test_blanks_count_against_the_limit_on_rejects(rejected):
    assert rejected({"a": (19, 1), "b": (20, 0)}) == ["a/blank0"]
    with pytest.raises(UserError, match=r"(?s)4 of 44 .*max_rejected.*4 x .*blank.*preprocess\.keep_blanks"):
        rejected({"a": (20, 4), "b": (20, 0)})


def test_a_class_of_blanks_stops_the_run_until_the_job_says_what_it_is(rejected):
    classes = {"a": (99, 1), "empty": (1, 3)}
    with pytest.raises(UserError, match=r'3 of the 4 pictures of "empty".*keep_blanks: \["empty"\]'):
        rejected(classes)
    assert rejected(classes, keep_blanks=["empty"]) == ["a/blank0"]
    assert rejected(classes, keep_blanks=True) == []
    assert len(rejected(classes, keep_blanks=False)) == 4


def test_with_several_labels_any_listed_one_keeps_a_blank(rejected):
    classes = {"a;b": (20, 1), "a;empty": (0, 2)}
    assert rejected(classes, labelling=[SEVERAL_LABELS], keep_blanks=["empty"]) == ["a;b/blank0"]


def test_a_class_in_which_the_current_version_has_blanks_goes_on_taking_them(rejected):
    classes = {"a": (99, 1), "empty": (0, 4)}
    for name_then in ("empty", "nothing"):
        assert rejected(classes, {"a/photo0": "a", "empty/blank0": name_then}) == ["a/blank0"]
    assert rejected({"a": (99, 1), "empty": (0, 3)}, {"empty/blank3": "empty"}) == ["a/blank0"]
    assert len(rejected(classes, {"empty/blank0": "empty"}, keep_blanks=False)) == 5
