"""Ingest chooses the framing and the range that a job leaves out."""

import io

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

from imagepipeline.spec import parse_job
from imagepipeline.stages.ingest import ingest
from imagepipeline_data.images.decode import pixels, prepare
from imagepipeline_data.images.in_memory import as_files
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.sources.readers import read_pictures
from imagepipeline_data.splits.assign import reserve
from tests.support import tiny
from tests.support.sources import encoded, listed


@pytest.fixture
def ingested(tmp_path, store):
    def ingested(pictures=(), folder="p", **sections):
        for number, picture in enumerate(pictures):
            (file := tmp_path / folder / "ab"[number % 2] / f"{number}.tif").parent.mkdir(0o777, True, True)
            file.write_bytes(picture if isinstance(picture, bytes) else tiff(picture))
        job = {"name": "p", "source": {"folder": str(tmp_path / "p")}, "image": {"size": 32}} | sections
        return ingest(parse_job(job | {"model": {"backbone": "resnet18"}}), store)[0]

    return ingested


def tiff(samples):
    tifffile.imwrite(file := io.BytesIO(), samples)
    return file.getvalue()


def scans(black, white, kind="uint16", count=20):
    """Grey pictures that run from about `black` to about `white`."""
    greys = [np.float64(tiny.picture("red", number).convert("L")) for number in range(count)]
    return [(black + (each - each.min()) / np.ptp(each) * (white - black)).astype(kind) for each in greys]


def is_about(bounds, black, white):
    return bounds == pytest.approx((black, white), abs=0.1 * (white - black))


@pytest.mark.parametrize(
    ("black", "white", "kind"),
    [(33000, 36900, "uint16"), (0, 4095, "uint16"), (-1000, 400, "int16"), (2e-5, 3e-5, "float32")],
)
def test_a_narrow_band_is_measured(ingested, black, white, kind):
    run = ingested(scans(black, white, kind))
    assert is_about(run.job.image.range, black, white)
    assert "as measured on the training pictures" in " ".join(run.notes)


def test_deep_pictures_that_fill_their_type_are_left_to_it(ingested):
    assert ingested(scans(0, 60000)).job.image.range is None


@pytest.mark.parametrize("fault", ["hot pixels", "a hot line", "no data", "one odd picture"])
def test_stray_values_do_not_widen_the_range(ingested, fault):
    pictures, random = scans(33000, 36900, count=30), np.random.default_rng(0)
    for picture in pictures:
        if fault == "hot pixels":
            picture[::9, ::9] = random.integers(50000, 65535, picture[::9, ::9].shape)
        elif fault == "a hot line":
            picture[:, 7] = random.integers(50000, 65535, len(picture))
        elif fault == "no data":
            picture[:12] = 0
    pictures += scans(0, 65535, count=1) if fault == "one odd picture" else []
    assert is_about(ingested(pictures).job.image.range, 33000, 36900)


def test_a_few_bright_specks_are_the_subject_and_not_strays(ingested):
    random, (rows, columns) = np.random.default_rng(0), np.mgrid[-64:64, -64:64]
    speck = 3000 * np.exp(-(rows**2 + columns**2) / 18)  # It lights under 1% of the picture.
    pictures = [np.uint16(random.normal(500, 10, speck.shape) + speck) for _ in range(10)]
    assert ingested(pictures).job.image.range[1] > 2000


def test_pictures_for_testing_have_no_say(ingested, tmp_path, store):
    ingested(scans(1000, 2000), "p/train")
    ingested(scans(1500, 2800), "p/test", name="other")
    ingested(scans(100, 1900), "extra", name="other")
    ingested(scans(1400, 2900, count=40)[20:], "p/train/a/picked", name="other")
    records = listed(store, folder=tmp_path / "p").records.to_pylist()
    reserve(store, "new", {row["sha1"]: bytes(288) for row in records if "picked" in row["key"]}, "test")
    run = ingested(name="new", test_sets={"extra": {"folder": str(tmp_path / "extra")}})
    assert is_about(run.job.image.range, 1000, 2000)


def test_a_model_without_a_version_keeps_its_range_until_the_pictures_leave_it(ingested):
    first = ingested(scans(1000, 2000)).job.image
    assert ingested(scans(900, 2100)).job.image == first
    assert is_about(ingested(scans(0, 1, "float32")).job.image.range, 0, 1)


def test_the_jobs_own_range_is_obeyed(ingested):
    assert ingested(scans(0, 4095), image={"range": [0, 65535]}).job.image.range == (0, 65535)


def test_arrays_in_hdf5_are_measured_and_so_scaled_in_a_test_set_too(ingested, tmp_path):
    for name, pictures in (("train.h5", scans(33000, 36900)), ("extra.h5", scans(33000, 34950))):
        pictures[0][5, 5] = 65535
        with h5py.File(tmp_path / name, "w") as file:
            file["images"], file["labels"] = pictures, np.arange(20) % 2
    source, extra = ({"hdf5": str(tmp_path / name)} for name in ("train.h5", "extra.h5"))
    run = ingested(source=source, test_sets={"extra": extra})
    assert is_about(run.job.image.range, 33000, 36900)
    spans = [np.ptp(Image.open(io.BytesIO(file))) for file in read_pictures(run.pictures())]
    assert spans[:20] + spans[21:] == pytest.approx([255] * 20 + [128] * 19, abs=15)


@pytest.mark.parametrize(("kind", "white"), [("uint16", 200), ("float32", 0.5)])
def test_with_a_range_an_array_is_read_as_its_file_is(kind, white):
    [array], recipe = scans(0, white, kind, count=1), Recipe(size=32, range=(0, white))
    [file] = as_files(array, has_range=True)
    assert (pixels(prepare(file, recipe).jpeg) == pixels(prepare(tiff(array), recipe).jpeg)).all()


@pytest.mark.parametrize(
    ("sizes", "image", "resize"),
    [
        ([(120, 40)] * 20, {}, "stretch"),
        ([(40, 80)] * 20, {}, "stretch"),
        ([(120, 40)] * 8 + [(40, 40)] * 12, {}, "stretch"),
        ([(64, 48), (40, 60), (96, 54), (54, 96)] * 5, {}, "crop"),
        ([(200, 40)] * 3 + [(64, 48)] * 17, {}, "crop"),
        ([(120, 40)] * 20, {"size": [32, 96]}, "crop"),
        ([(120, 40)] * 20, {"resize": "crop"}, "crop"),
        ([(120, 40)] * 20, {"resize": "pad"}, "pad"),
    ],
    ids=["wide", "tall", "many", "photos", "a few panoramas", "a wide frame", "crop asked", "pad asked"],
)
def test_pictures_are_stretched_where_a_crop_would_drop_half_of_many(ingested, sizes, image, resize):
    run = ingested([encoded(tiny.picture("red", *each)) for each in enumerate(sizes)], image=image)
    assert run.job.image.resize == resize
    assert ("so they are stretched" in " ".join(run.notes)) == (resize == "stretch")


@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_a_picture_counts_upright(ingested, kind):
    (exif := Image.Exif())[0x0112] = 6
    files = [encoded(tiny.picture("red", number, (40, 120)), kind, exif=exif) for number in range(6)]
    assert ingested(files, image={"size": [32, 96]}).job.image.resize == "crop"
    assert ingested(image={"size": [96, 32]}).job.image.resize == "stretch"
