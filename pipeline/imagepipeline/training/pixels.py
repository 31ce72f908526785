"""From a shard's records to pixels, with seeded augmentation, as TensorFlow operations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from imagepipeline.spec.train import AugmentSettings
from imagepipeline.training.feed import Part

_ASPECT_LIMIT = 4 / 3


def part_spec(inputs: tf.TensorSpec) -> Part:
    return Part(
        inputs,
        tf.TensorSpec([None], tf.int32),
        tf.TensorSpec([None], tf.float32),
        tf.TensorSpec([None, 2], tf.int64),
    )


RECORDS = part_spec(tf.TensorSpec([None], tf.string))


@dataclass(frozen=True)
class Decoder:
    shape: tuple[int, int, int]
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    hook: Callable[..., Any] | None = None

    def decode(self, part: Part) -> Part:
        """The same part, with float32 pixels of 0 to 255 in place of records."""
        with tf.device("CPU:0"):
            features = {"image/encoded": tf.io.FixedLenFeature([], tf.string)}
            files = tf.io.parse_example(part.inputs, features)["image/encoded"]
            pixels = tf.map_fn(
                self._picture,
                (files, part.seeds),
                fn_output_signature=tf.TensorSpec(self.shape),
                parallel_iterations=16,
            )
        return part._replace(inputs=pixels)

    def _picture(self, file_and_seed: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        file, seed = file_and_seed
        # The default method is faster, and gives other pixels than Pillow gives prediction.
        decoded = tf.io.decode_jpeg(file, channels=self.shape[2], dct_method="INTEGER_ACCURATE")
        picture = tf.ensure_shape(tf.cast(decoded, tf.float32), self.shape)
        if self.augment.is_on:
            picture = augmented(picture, seed, self.augment)
        if self.hook:
            picture = tf.cast(self.hook(picture, tf.random.fold_in(seed, 1)), tf.float32)
        return tf.ensure_shape(picture, self.shape)


def augmented(picture: tf.Tensor, seed: tf.Tensor, settings: AugmentSettings) -> tf.Tensor:
    draws = tf.random.stateless_uniform([8], seed)
    if settings.crop < 1:
        picture = _cropped(picture, draws[:4], settings.crop)
    if settings.flip:
        picture = tf.where(draws[4] < 0.5, picture[:, ::-1], picture)
    if settings.colour:
        brightness, contrast, saturation = tf.unstack(1 + settings.colour * (2 * draws[5:] - 1))
        grey, mean = tf.reduce_mean(picture, axis=-1, keepdims=True), tf.reduce_mean(picture)
        picture = grey + saturation * (picture - grey)
        picture = tf.clip_by_value(brightness * (mean + contrast * (picture - mean)), 0, 255)
    return picture


def _cropped(picture: tf.Tensor, draws: tf.Tensor, least_area: float) -> tf.Tensor:
    area = least_area + (1 - least_area) * draws[0]
    aspect = tf.clip_by_value(_ASPECT_LIMIT ** (2 * draws[1] - 1), area, 1 / area)
    sides = tf.minimum(tf.sqrt(tf.stack([area / aspect, area * aspect])), 1)
    corner = draws[2:] * (1 - sides)
    box = tf.concat([corner, tf.minimum(corner + sides, 1)], 0)
    return tf.image.crop_and_resize(picture[None], box[None], [0], picture.shape[:2])[0]
