"""No varied picture turns flat, negative or partly grey in silence."""

import io
import os

import numpy as np
import pytest
import tifffile

from imagepipeline_data.images.decode import UnreadablePicture, pixels, prepare
from imagepipeline_data.images.recipe import Recipe
from tests.support import photos
from tests.support.sources import column, encoded, listed, write_files

RAMP = np.tile(np.linspace(0, 1, 64), (64, 1))


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def seen(data, **recipe):
    return pixels(prepare(data, Recipe(size=64, **recipe)).jpeg).astype(float)


def is_the_ramp(picture):
    return np.abs(picture - 255 * RAMP[..., None]).max() <= 4


@pytest.mark.parametrize(
    ("kind", "black", "white"),
    [
        ("int16", -1000, 280),
        ("float32", -30, -5),
        ("uint16", 0, 200),
        ("float64", 0, 1e-3),
        ("int8", -100, 100),
    ],
)
def test_what_cannot_be_shown_is_rejected_until_the_job_gives_a_range(kind, black, white):
    data = tiff((black + RAMP * (white - black)).astype(kind))
    with pytest.raises(UnreadablePicture, match=r"image\.range"):
        seen(data)
    assert is_the_ramp(seen(data, range=(black, white)))


def test_a_picture_outside_the_range_is_rejected():
    with pytest.raises(UnreadablePicture, match=r"outside image\.range"):
        seen(tiff((RAMP * 100).astype("uint16")), range=(1000, 2000))


@pytest.mark.parametrize(
    "data",
    [
        tiff(((1 - RAMP) * 65535).astype("uint16"), photometric="miniswhite"),
        tiff((RAMP * (2**32 - 1)).astype("uint32")),
        tiff((RAMP * 65535).astype("uint16"), byteorder=">"),
    ],
    ids=["white-is-zero", "unsigned-32", "big-endian"],
)
def test_deep_grey_keeps_its_sense(data):
    assert is_the_ramp(seen(data))


@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_three_bands_tagged_as_grey_are_colours(planes):
    bands = np.full((64, 64, 3), (200, 100, 50), "uint8")
    samples = np.moveaxis(bands, -1, 0) if planes == "separate" else bands
    assert np.abs(seen(tiff(samples, photometric="minisblack", planarconfig=planes)) - bands).max() <= 3


def raw_file():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(np.zeros((8, 8, 3), "uint8"), subfiletype=1, subifds=1)
        writer.write((RAMP * 4000).astype("uint16"))
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (raw_file(), "RAW"),
        (tiff(np.zeros((9, 9, 5), "uint8"), photometric="minisblack", planarconfig="contig"), "bands"),
        (b"\xff\x0a" + bytes(200), "JPEG XL"),
        (bytes(128) + b"DICM" + bytes(200), "DICOM"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(data, reason):
    with pytest.raises(UnreadablePicture, match=reason):
        seen(data)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
@pytest.mark.parametrize("size", [(128, 96), (701, 501)], ids=str)
def test_a_jpeg_whose_scan_ends_early_is_rejected(size, options):
    whole = encoded(photos.scene(1, size), quality=90, **options)
    for share in (0.33, 0.6, 0.9):
        start = whole[: int(len(whole) * share)]
        for ending in (b"\xff\xd9", bytes(len(whole) - len(start)), bytes(200) + b"\xff\xd9"):
            with pytest.raises(UnreadablePicture, match="cut short"):
                seen(start + ending)
    for harmless in (whole[:-2], whole + bytes(100), whole + b"a trailer"):
        assert (seen(harmless) == seen(whole)).all()


@pytest.mark.parametrize("shade", [0, 128, 255])
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}], ids=str)
def test_a_whole_jpeg_that_ends_in_a_plain_area_is_kept(shade, options):
    picture = photos.scene(1, (640, 640))
    picture.paste((shade,) * 3, (0, 160, 640, 640))
    assert np.abs(seen(encoded(picture, **options))[40:] - shade).max() <= 2


@pytest.mark.timeout(30)
def test_a_named_pipe_is_rejected_and_never_opened(tmp_path, store):
    os.mkfifo(write_files(tmp_path / "p", ["a/1.jpg", "b/1.jpg"]) / "a/p.jpg")
    (tmp_path / "p.csv").write_text("path,label\np/a/1.jpg,a\np/a/p.jpg,a\n")
    assert "pipe" in column(listed(store, folder=tmp_path / "p"), "error")["a/p.jpg"]
    assert "pipe" in column(listed(store, manifest=tmp_path / "p.csv"), "error")["p/a/p.jpg"]
