"""What a team that runs Wikimedia Research's scripts has on its disks: records, a checkpoint and a model."""

import json
from collections import defaultdict

import numpy as np

from tests.support import tiny

SIDE = 160
SCALE = 0.00392157
"""Its input function divides pixels by 255."""
COLOURS = ("red", "blue")
"""The pictures with label 0 and label 1."""


def write_records(file, numbers):
    """`image` is height x width x 3 floats from 0 to 255, and `label` one float."""
    import tensorflow as tf

    def floats(values):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))

    with tf.io.TFRecordWriter(str(file)) as writer:
        for number in numbers:
            for label, colour in enumerate(COLOURS):
                feature = {
                    "image": floats(_pixels(colour, number).ravel().tolist()),
                    "label": floats([label]),
                }
                writer.write(
                    tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString()
                )
    return file


def write_checkpoint(prefix, sample_data):
    """A TensorFlow checkpoint of the MobileNetV2 in model.json, with the names in var_name.json.

    Its values stand in for ImageNet's: random, with the batch statistics
    of some pictures, and shifted to where ReLU6 is linear so that colour survives all the layers.
    """
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    base = keras.applications.MobileNetV2((SIDE, SIDE, 3), include_top=False, weights=None)
    norms = [layer for layer in base.layers if isinstance(layer, keras.layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
        if layer is not norms[-1]:
            layer.beta.assign(np.full(layer.beta.shape, 3.0))
    pictures = np.stack([_pixels(colour, number) for colour in COLOURS for number in range(2)])
    base(pictures * SCALE, training=True)
    dense = keras.layers.Dense(1, kernel_initializer="zeros", name="dense")
    dense.build((None, base.output_shape[-1]))

    owners, objects = {layer.name: layer for layer in (*base.layers, dense)}, defaultdict(dict)
    for name, stored_name in json.loads((sample_data / "predecessor/var_name.json").read_text()).items():
        layer, weight = name.split("/")
        value = getattr(owners[layer], weight.removeprefix("depthwise_")).numpy()
        objects[stored_name.split("/")[0]][weight] = tf.Variable(value)
    layers = {name: tf.train.Checkpoint(**variables) for name, variables in objects.items()}
    tf.train.Checkpoint(**layers).write(str(prefix))


def write_job(folder, sample_data, **sections):
    """A job file called predecessor.yaml with all that it names. Keyword arguments replace whole sections.

    The records are train.tfrecords and eval.tfrecords, and the checkpoint is in mobilenet/variables.
    """
    folder.mkdir(parents=True, exist_ok=True)
    write_records(folder / "train.tfrecords", range(32))
    write_records(folder / "eval.tfrecords", range(32, 48))
    write_checkpoint(folder / "mobilenet/variables/variables", sample_data)
    job = {
        "source": {"tfrecords": {"train": ["train.tfrecords"], "eval": ["eval.tfrecords"]}},
        "model": {
            "json": str(sample_data / "predecessor/model.json"),
            "scale": SCALE,
            "warm_start": {
                "path": "mobilenet/variables/variables",
                "names": str(sample_data / "predecessor/var_name.json"),
            },
        },
        "train": {
            "steps": 60,
            "batch_size": 16,
            "learning_rate": 0.01,
            "optimizer": "sgd",
            "loss": "binary_crossentropy",
            "metrics": ["binary_accuracy"],
        },
    }
    (folder / "predecessor.yaml").write_text(json.dumps(job | sections))
    return folder / "predecessor.yaml"


def _pixels(colour, number):
    return np.asarray(tiny.picture(colour, number, (SIDE, SIDE)), "float32")
