import base64
import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from imagepipeline_data.images import framing
from imagepipeline_data.images.decode import UnreadablePicture, pixels, prepare
from imagepipeline_data.images.framing import Bitmap
from imagepipeline_data.images.isolation import prepare_all
from imagepipeline_data.images.recipe import Recipe
from tests.support import photos
from tests.support.sources import encoded, photo
from tests.support.tiny import picture

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


def seen(data, **recipe):
    return pixels(prepare(data, Recipe(**{"size": 32, **recipe})).jpeg).astype(float)


def near(actual, expected, tolerance=8):
    return np.abs(np.subtract(actual, expected)).max() <= tolerance


def flag():
    """Red, green and blue squares side by side."""
    return Image.fromarray(np.uint8([[RED, GREEN, BLUE]])).resize((192, 64), Image.Resampling.NEAREST)


def svg(body, size='viewBox="0 0 3 1"'):
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{body}</svg>'.encode()


def test_crop_keeps_the_centre_square():
    assert near(seen(encoded(flag(), "PNG"))[:, 4:-4], GREEN, 20)


def test_pad_fits_the_whole_picture_on_white():
    padded = seen(encoded(flag(), "PNG"), size=96, resize="pad")
    assert near(padded[48, [16, 48, 80]], [RED, GREEN, BLUE])
    assert near(padded[[8, 88]], 255)


def test_stretch_fills_a_frame_that_is_not_square():
    stretched = seen(encoded(flag(), "PNG"), size=(128, 96), resize="stretch")
    assert stretched.shape == (128, 96, 3)
    assert near(stretched[2, [16, 48, 80]], [RED, GREEN, BLUE])


@pytest.mark.parametrize("size", [(57, 91), (120, 70), (20, 24)])
def test_the_filter_is_pillows_bicubic(size):
    original = Image.fromarray(np.random.default_rng(0).integers(60, 200, (*size, 3), dtype=np.uint8))
    expected = ImageOps.fit(original, (32, 32), Image.Resampling.BICUBIC)
    assert near(np.asarray(Bitmap(original).framed(Recipe(size=32)), float), expected, 2)


def test_channels_follow_the_recipe_and_not_the_file():
    assert seen(photo(0), grayscale=True).shape == (32, 32, 1)
    assert seen(encoded(Image.new("L", (40, 40), 90))).shape == (32, 32, 3)


@pytest.mark.parametrize("resize", ["crop", "pad", "stretch"])
@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (1, 3000)])
def test_slivers_decode(size, resize):
    assert seen(encoded(Image.new("RGB", size), "PNG"), resize=resize).shape == (32, 32, 3)


def test_the_fingerprint_hardly_depends_on_the_recipe():
    data = encoded(picture("red", 0, (900, 600)))
    recipes = Recipe(size=16, grayscale=True), Recipe(size=300, resize="pad")
    small, large = (np.frombuffer(prepare(data, recipe).fingerprint, np.uint8) for recipe in recipes)
    assert near(small.astype(int), large, 4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_rotation_is_applied_once(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(flag().transpose(Image.Transpose.ROTATE_90), kind, exif=exif)
    assert near(seen(data, size=96, resize="stretch")[48, [16, 48, 80]], [RED, GREEN, BLUE], 20)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_broken_exif_or_profile_keeps_the_picture(kind):
    data = encoded(flag(), kind, exif=b"Exif\0\0not a directory", icc_profile=b"not a profile")
    assert near(seen(data)[16, 16], GREEN, 20)


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (Image.new("RGBA", (9, 9), (0, 0, 0, 0)), {}),
        (Image.new("LA", (9, 9), (0, 0)), {}),
        (Image.new("P", (9, 9), 0), {"transparency": 0}),
        (Image.new("I;16", (9, 9), 700), {"transparency": 700}),
    ],
)
def test_transparency_turns_white(image, options):
    assert near(seen(encoded(image, "PNG", **options)), 255, 1)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_and_not_clipped(kind):
    assert near(seen(encoded(Image.new("I;16", (9, 9), 100 * 257), kind)), 100, 1)


@pytest.mark.parametrize(
    ("samples", "options", "expected"),
    [
        (np.float32([1, 0.5, 0]), {"photometric": "rgb"}, (255, 128, 0)),
        (np.uint8([255, 0, 0, 0, 128]), {"photometric": "separated", "extrasamples": [2]}, (127, 255, 255)),
    ],
)
def test_tiff_layouts_that_pillow_lacks(samples, options, expected):
    file = io.BytesIO()
    tifffile.imwrite(file, np.tile(samples, (9, 9, 1)), compression="lzw", **options)
    assert near(seen(file.getvalue()), expected, 3)


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    renamed = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    assert near(seen(encoded(Image.new("RGB", (9, 9), RED), "PNG", icc_profile=renamed)), BLUE)


def test_megabytes_of_metadata_keep_the_picture():
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("XML:com.adobe.xmp", "history " * 500_000, zip=True)
    [prepared] = prepare_all([encoded(flag(), "PNG", pnginfo=metadata)], Recipe(size=32))
    assert near(pixels(prepared.jpeg)[16, 16], GREEN, 20)


def test_one_highlight_does_not_turn_a_float_picture_black():
    ramp = np.tile(np.linspace(0, 1, 64, dtype="float32"), (64, 1))
    ramp[0, 0] = 1.6
    tifffile.imwrite(file := io.BytesIO(), ramp)
    assert near(seen(file.getvalue()).mean(), 127.5, 3)


@pytest.mark.parametrize("resize", ["crop", "pad", "stretch"])
def test_where_the_fast_resizer_has_no_wheel_pillow_gives_nearly_the_same(resize, monkeypatch):
    def resized():
        bitmap = Bitmap(photos.scene(0, (333, 250)))
        return np.r_[
            np.ravel(bitmap.framed(Recipe(size=96, resize=resize))), np.ravel(bitmap.miniature(16))
        ].astype(int)

    fast = resized()
    monkeypatch.setattr(framing, "HAS_FAST_RESIZER", False)
    assert np.abs(resized() - fast).max() <= 2


def test_cmyk_is_converted():
    assert near(seen(encoded(Image.new("CMYK", (9, 9), (0, 255, 255, 0)))), RED)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF"])
def test_the_first_frame_counts(kind):
    first, second = (Image.new("RGB", (16, 16), colour) for colour in (RED, BLUE))
    assert near(seen(encoded(first, kind, save_all=True, append_images=[second])), RED)


@pytest.mark.parametrize(
    "size", ['viewBox="0 0 3 1"', 'viewBox="0 0 3 1" width="900000mm" height="300000mm"']
)
def test_svg_is_drawn_at_the_size_needed(size):
    data = svg('<rect x="1" width="1" height="0.5" fill="blue"/>', size)
    assert near(seen(data, size=96)[[40, 56], 48], [BLUE, WHITE])


def test_svg_shows_what_it_embeds_and_opens_no_file(tmp_path, monkeypatch):
    red = encoded(Image.new("RGB", (9, 9), RED), "PNG")
    monkeypatch.chdir(tmp_path)
    for name in ("red.png", "#red.png"):
        (tmp_path / name).write_bytes(red)

    def centre(target):
        return seen(svg(f'<image x="1" width="1" height="1" href="{target}"/>'))[16, 16]

    assert near(centre(f"data:image/png;base64,{base64.b64encode(red).decode()}"), RED)
    for target in (tmp_path / "red.png", f"file://{tmp_path}/red.png", "red.png", "#red.png"):
        assert near(centre(target), WHITE)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (photo(0)[:-200], "cut short"),
        (photo(0)[:20], "cut short"),
        (encoded(picture("red", 0), "PNG")[:-900], "cut short"),
        (b"\n<!DOCTYPE html><html><body>Not found<br></body></html>", "HTML page"),
        (b"<?xml version='1.0'?><Error>AccessDenied</Error>", "XML, not a picture"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a picture"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_picture_is_rejected_with_the_reason(data, reason):
    with pytest.raises(UnreadablePicture, match=reason):
        seen(data)


def test_a_stored_photo_takes_about_ten_kilobytes():
    files = [encoded(photos.scene(number), quality=90) for number in range(50)]
    assert np.mean([len(prepare(data, Recipe(size=160)).jpeg) for data in files]) < 12_000
