"""The picture decoder as TensorFlow operations, for a SavedModel, which cannot call Pillow.

It follows `imagepipeline_data.images.decode` step by step, but for colour profiles.
"""

import tensorflow as tf

from imagepipeline_data.images.decode import JPEG_QUALITY
from imagepipeline_data.images.recipe import Recipe

_EXIF_BYTES = 65_536
_ORIENTATION_ENTRIES = {  # Tag, type and count in each byte order, with the offset of the value's low byte.
    b"\x01\x12\x00\x03\x00\x00\x00\x01": 9,
    b"\x12\x01\x03\x00\x01\x00\x00\x00": 8,
}


def decode(data: tf.Tensor, recipe: Recipe) -> tf.Tensor:
    """One file's pixels, as `uint8` in the recipe's shape."""
    is_jpeg = _starts_with(data, b"\xff\xd8\xff")
    picture = tf.cond(is_jpeg, lambda: _upright(_decode_jpeg(data), data), lambda: _decode_other(data))
    # A picture from a dataset has been through all this, and a second compression would change it.
    is_stored = is_jpeg & tf.reduce_all(tf.shape(picture)[:2] == recipe.shape[:2])
    stored = tf.cond(is_stored, lambda: picture, lambda: _compressed(_framed(picture, recipe), recipe))
    return tf.ensure_shape(_gray(stored) if recipe.grayscale else stored, recipe.shape)


def _starts_with(data: tf.Tensor, start: bytes) -> tf.Tensor:
    return tf.strings.substr(data, 0, len(start)) == start


def _decode_jpeg(data: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_jpeg(data, channels=3, dct_method="INTEGER_ACCURATE")


def _decode_other(data: tf.Tensor) -> tf.Tensor:
    picture = tf.cond(
        _starts_with(data, b"\x89PNG"),
        lambda: tf.io.decode_png(data, channels=4),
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
    resized = tf.raw_ops.ScaleAndTranslate(
        images=picture[None],
        size=inner,
        scale=scale,
        translation=(size - sides * scale) / 2,
        kernel_type="keyscubic",
    )[0]
    margins = [height, width] - inner
    before = margins // 2
    padding = tf.concat([tf.stack([before, margins - before], axis=1), [[0, 0]]], axis=0)
    return _rounded(tf.pad(resized, padding, constant_values=255))


def _compressed(picture: tf.Tensor, recipe: Recipe) -> tf.Tensor:
    return _decode_jpeg(
        tf.io.encode_jpeg(_gray(picture) if recipe.grayscale else picture, quality=JPEG_QUALITY)
    )


def _gray(picture: tf.Tensor) -> tf.Tensor:
    return _rounded(
        tf.reduce_sum(tf.cast(picture, tf.float32) * [0.299, 0.587, 0.114], axis=2, keepdims=True)
    )


def _rounded(values: tf.Tensor) -> tf.Tensor:
    return tf.saturate_cast(tf.round(values), tf.uint8)
