"""The probe's process. It prints TensorFlow's devices of a kind, and then runs a convolution on some of them.

Its arguments are the kind, the seconds that the work may take, and the devices' positions, or none for all.
"""

import json
import signal
import sys

import tensorflow as tf


def main(kind: str, seconds: str, *positions: str) -> None:
    listed = tf.config.list_physical_devices(kind)
    print(json.dumps([tf.config.experimental.get_device_details(each) for each in listed]), flush=True)
    signal.alarm(int(seconds))  # It ends a process that is stuck in the driver's compiler too.
    if positions:
        tf.config.set_visible_devices([listed[int(at)] for at in positions], kind)
    try:
        for device in tf.config.list_logical_devices(kind):
            with tf.device(device.name):
                _convolve()
    except tf.errors.OpError as error:
        print(" ".join(error.message.split()))
        sys.exit(1)


def _convolve() -> None:
    """Uses cuDNN in both directions, cuBLAS and TensorFlow's own kernels. Each has code for other cards."""
    pixels, kernel = tf.cast(tf.ones([2, 10, 10, 4], tf.float16), tf.float32), tf.ones([3, 3, 4, 8])
    with tf.GradientTape() as tape:
        tape.watch(kernel)
        maps = tf.nn.relu(tf.nn.conv2d(pixels, kernel, 1, "VALID"))
        total = tf.reduce_sum(tf.reshape(maps, [-1, 8]) @ tf.ones([8, 2]))
    # Each weight meets 2 pictures at 8 x 8 places, and counts in both columns.
    if not abs((found := float(tf.reduce_mean(tape.gradient(total, kernel)))) - 256) < 1:
        raise tf.errors.InternalError(None, None, f"a gradient that should be 256 is {found:g}")


if __name__ == "__main__":
    main(*sys.argv[1:])
