"""Keeps building, converting and exporting off the GPUs, which may be full or somebody else's."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import tensorflow as tf

from imagepipeline.startup import is_our_process


@contextmanager
def on_the_cpu() -> Iterator[None]:
    """As it starts, TensorFlow opens each card that it sees, wherever it then computes.

    So our own processes hide the cards from it for good. A caller of the Python API keeps them.
    """
    if is_our_process():
        with suppress(RuntimeError):  # It has started, with cards that this process was given.
            tf.config.set_visible_devices([], "GPU")
    with tf.device("/CPU:0"):
        yield
