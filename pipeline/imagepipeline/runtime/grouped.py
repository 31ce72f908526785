"""Grouped convolutions, as in ConvNeXt, in a form that every runtime has.

Keras 3.15 has XLA compile them, which neither tf2onnx nor stock TF Serving can. TensorFlow's own operation
is no way out: without oneDNN it fails once it has been fused with its bias.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import keras
import tensorflow as tf


@contextmanager
def without_grouped_convolutions() -> Iterator[None]:
    """What is traced meanwhile has a depthwise convolution, or one for each group, in their place."""
    with patch.object(keras.layers.Conv2D, "convolution_op", _convolve):
        yield


def _convolve(layer: keras.layers.Conv2D, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    options = layer.strides, layer.padding, layer.data_format, layer.dilation_rate
    groups, axis = layer.groups, -1 if layer.data_format == "channels_last" else 1
    if groups == 1:
        return keras.ops.conv(inputs, kernel, *options)
    height, width, channels_in_a_group, _ = kernel.shape
    if channels_in_a_group == 1:
        return keras.ops.depthwise_conv(inputs, tf.reshape(kernel, [height, width, groups, -1]), *options)
    parts = zip(tf.split(inputs, groups, axis), tf.split(kernel, groups, -1), strict=True)
    return tf.concat([keras.ops.conv(*part, *options) for part in parts], axis)
