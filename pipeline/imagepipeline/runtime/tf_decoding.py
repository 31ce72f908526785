"""The picture decoder as TensorFlow operations, for a SavedModel, which cannot call Pillow.

It follows `imagepipeline_data.images.decode` step by step, but for colour profiles.
"""

import functools
import io

import tensorflow as tf
from PIL import Image

from imagepipeline_data.images.decode import JPEG_QUALITY, decoded_side, prepare
from imagepipeline_data.images.recipe import Recipe

_START_OF_SCAN = b"\xff\xda"  # What comes before it in a JPEG gives the size and the quality.
_PNG_DEPTH = 24  # The offset of the bits in a sample.
_EXIF_BYTES = 65_536
_ORIENTATION_ENTRIES = {  # Tag, type and count in each byte order, with the offset of the value's low byte.
    b"\x01\x12\x00\x03\x00\x00\x00\x01": 9,
    b"\x12\x01\x03\x00\x01\x00\x00\x00": 8,
}


def decode(data: tf.Tensor, recipe: Recipe) -> tf.Tensor:
    """One file's pixels, as `uint8` in the recipe's shape."""
    is_jpeg, side = _starts_with(data, b"\xff\xd8\xff"), decoded_side(recipe)
    picture = tf.cond(
        is_jpeg,
        lambda: _upright(_reduced(_draft(data, side), side), data),
        lambda: _reduced(_decode_other(data, recipe), side),
    )
    # A picture from a dataset has been through all this, and a second compression would change it.
    ours = prepare(_blank_file(), recipe).jpeg
    is_stored = _starts_with(data, ours[: ours.index(_START_OF_SCAN)])
    stored = tf.cond(is_stored, lambda: picture, lambda: _compressed(_framed(picture, recipe), recipe))
    return tf.ensure_shape(_gray(stored) if recipe.grayscale else stored, recipe.shape)


def _starts_with(data: tf.Tensor, start: bytes) -> tf.Tensor:
    return tf.strings.substr(data, 0, len(start)) == start


def _blank_file() -> bytes:
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _decode_jpeg(data: tf.Tensor, ratio: int = 1) -> tf.Tensor:
    return tf.io.decode_jpeg(data, channels=3, ratio=ratio, dct_method="INTEGER_ACCURATE")


def _draft(data: tf.Tensor, side: int) -> tf.Tensor:
    """Decodes at the smallest size that keeps both sides at `side` or more, as Pillow's `draft` does."""
    room = tf.reduce_min(tf.io.extract_jpeg_shape(data)[:2]) // side
    halvings = tf.reduce_sum(tf.cast(room >= [2, 4, 8], tf.int32))
    return tf.switch_case(halvings, [functools.partial(_decode_jpeg, data, ratio) for ratio in (1, 2, 4, 8)])


def _reduced(picture: tf.Tensor, side: int) -> tf.Tensor:
    """Averages squares of pixels, as Pillow's `reduce` does. Those at the far edges may be smaller."""
    sides = tf.shape(picture)[:2]
    factor = tf.reduce_min(sides) // (2 * side)

    def averaged() -> tf.Tensor:
        rows = tf.math.segment_mean(tf.cast(picture, tf.float32), tf.range(sides[0]) // factor)
        columns = tf.math.segment_mean(tf.transpose(rows, [1, 0, 2]), tf.range(sides[1]) // factor)
        return _rounded(tf.transpose(columns, [1, 0, 2]))

    return tf.cond(factor > 1, averaged, lambda: picture)


def _decode_png(data: tf.Tensor, recipe: Recipe) -> tf.Tensor:
    def plain() -> tf.Tensor:
        return tf.io.decode_png(data, channels=4)

    def deep() -> tf.Tensor:
        samples = tf.cast(tf.io.decode_png(data, channels=4, dtype=tf.uint16), tf.float32)
        return _rounded(
            tf.concat([(samples[..., :3] - black) / (white - black), samples[..., 3:] / 65535], 2) * 255
        )

    if recipe.range is None:
        return plain()
    black, white = recipe.range
    return tf.cond(tf.strings.substr(data, _PNG_DEPTH, 1) == b"\x10", deep, plain)


def _decode_other(data: tf.Tensor, recipe: Recipe) -> tf.Tensor:
    picture = tf.cond(
        _starts_with(data, b"\x89PNG"),
        lambda: _decode_png(data, recipe),
        lambda: tf.io.decode_image(data, expand_animations=False),
    )
    values = tf.cast(picture, tf.float32)
    channels = tf.shape(picture)[2]
    colours = tf.gather(values, tf.minimum([0, 1, 2], channels - 1), axis=2)
    opacity = tf.where(channels == 4, values[:, :, -1:] / 255, 1.0)
    return _rounded(colours * opacity + 255 * (1 - opacity))


def _upright(picture: tf.Tensor, data: tf.Tensor) -> tf.Tensor:
    """Finds EXIF's orientation entry by its eight fixed bytes, which is simpler than walking to it."""
    head = tf.io.decode_raw(data, tf.uint8, fixed_length=_EXIF_BYTES)
    orientation = tf.constant(1)
    for entry, offset in _ORIENTATION_ENTRIES.items():
        matches = tf.reduce_all([head[at : at - 16] == byte for at, byte in enumerate(entry)], axis=0)
        value = head[tf.argmax(matches, output_type=tf.int32) + offset]
        orientation = tf.where(tf.reduce_any(matches), tf.cast(value, tf.int32), orientation)

    def among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == values)

    turned = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(picture, [1, 0, 2]), lambda: picture)
    mirrored = tf.boolean_mask([0, 1], tf.stack([among(3, 4, 7, 8), among(2, 3, 6, 7)]))
    return tf.reverse(turned, mirrored)


def _framed(picture: tf.Tensor, recipe: Recipe) -> tf.Tensor:
    height, width, _ = recipe.shape
    size = tf.constant([height, width], tf.float32)
    sides = tf.cast(tf.shape(picture)[:2], tf.float32)
    if recipe.resize == "pad":
        size = tf.maximum(1.0, tf.floor(sides * tf.reduce_min(size / sides) + 0.5))
    scale = tf.fill([2], tf.reduce_max(size / sides)) if recipe.resize == "crop" else size / sides
    inner = tf.cast(size, tf.int32)
    resized, shift = picture, (size - sides * scale) / 2
    for is_done in ([True, False], [False, True]):  # The resizer rounds after each direction, so this does.
        resized = tf.raw_ops.ScaleAndTranslate(
            images=resized[None],
            size=tf.where(is_done, inner, tf.shape(resized)[:2]),
            scale=tf.where(is_done, scale, 1.0),
            translation=tf.where(is_done, shift, 0.0),
            kernel_type="keyscubic",
        )
        resized = _rounded(resized[0])
    margins = [height, width] - inner
    before = margins // 2
    padding = tf.concat([tf.stack([before, margins - before], axis=1), [[0, 0]]], axis=0)
    return tf.pad(resized, padding, constant_values=255)


def _compressed(picture: tf.Tensor, recipe: Recipe) -> tf.Tensor:
    return _decode_jpeg(
        tf.io.encode_jpeg(_gray(picture) if recipe.grayscale else picture, quality=JPEG_QUALITY)
    )


def _gray(picture: tf.Tensor) -> tf.Tensor:
    return _rounded(
        tf.reduce_sum(tf.cast(picture, tf.float32) * [0.299, 0.587, 0.114], axis=2, keepdims=True)
    )


def _rounded(values: tf.Tensor) -> tf.Tensor:
    return tf.saturate_cast(tf.floor(values + 0.5), tf.uint8)
