"""What a user might list under `code`: tiny models, and hooks for every part of training."""

import itertools
import json
import os
import random
import time
from pathlib import Path

import keras
import tensorflow as tf


def _convolution(filters, *, frozen, **settings):
    """Random weights may be frozen only with a seed. This one follows `train.seed`."""
    start = keras.initializers.GlorotUniform(random.randint(1, 10**9))
    return keras.layers.Conv2D(filters, 3, 2, kernel_initializer=start, trainable=not frozen, **settings)


def _model(shape, classes, *, frozen=False, batch_norm=False, dropout=False):
    layers = [_convolution(8, activation="tanh", name="conv_1", frozen=frozen)]
    layers += [keras.layers.BatchNormalization(momentum=0.9, name="norm", trainable=not frozen)] * batch_norm
    layers += [keras.layers.Dropout(0.3)] * dropout
    layers += [_convolution(8, activation="tanh", name="conv_2", frozen=frozen)]
    top = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(classes, name="dense")]
    return keras.Sequential([keras.Input(shape), keras.layers.Rescaling(1 / 64, -2), *layers, *top])


def plain(shape, classes):
    return _model(shape, classes)


def frozen(shape, classes):
    return _model(shape, classes, frozen=True, batch_norm=True)


def under_our_head(shape, classes):
    from imagepipeline.model.network import new_head

    return keras.Sequential(
        [keras.Input(shape), *frozen(shape, classes).layers[:-1], new_head(8, classes, None)]
    )


def noisy(shape, classes):
    return _model(shape, classes, batch_norm=True, dropout=True)


def always_the_first_class(labels, logits):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.zeros_like(labels), logits)


def one_number(labels, logits):
    return tf.reduce_mean(always_the_first_class(labels, logits))


def pictures(labels, probabilities):
    return len(labels)


def doubt(labels, probabilities):
    """Gets worse as training goes on."""
    return 1 - probabilities[range(len(labels)), labels].mean()


def swap_red_and_blue(picture, seed):
    return picture[..., ::-1]


def only_biases(model, inputs, labels, objective):
    with tf.GradientTape() as tape:
        logits = model(inputs, training=True)
        loss = objective(labels, logits)
    variables = model.trainable_variables
    pairs = zip(tape.gradient(loss, variables), variables, strict=True)
    return logits, [gradient if variable.name == "bias" else None for gradient, variable in pairs]


_calls = itertools.count(1)


def gate(labels, probabilities):
    """A metric that holds the chief in the middle of training, for as long as a test needs it there."""
    role = json.loads(os.environ.get("TF_CONFIG", "{}")).get("task", {}).get("type")
    if "GATE" in os.environ and role == "chief" and next(_calls) == int(os.environ["GATE_CALL"]):
        closed = Path(os.environ["GATE"])
        closed.touch()
        while closed.exists():
            time.sleep(0.05)
    return 0.0


def of_chosen_width(shape, classes, params):
    layers = [
        _convolution(params["width"], frozen=True),
        keras.layers.GlobalAveragePooling2D(),
    ]
    return keras.Sequential(
        [keras.Input(shape), keras.layers.Rescaling(1 / 64, -2), *layers, keras.layers.Dense(classes)]
    )


def chosen_number(labels, probabilities, params):
    return params["nested"]["number"]


def is_deterministic(labels, probabilities):
    from tensorflow.python.framework import config

    return config.is_op_determinism_enabled()


def with_sigmoids(shape, classes):
    return keras.Sequential([*plain(shape, classes).layers, keras.layers.Activation("sigmoid")])


def the_opposite_labels(flags, logits):
    return tf.nn.sigmoid_cross_entropy_with_logits(1 - flags, logits)


def mean_of_the_labels(flags, logits):
    return keras.losses.mean_squared_error(flags, logits)


def greedy_step(model, inputs, labels, objective):
    """Asks the allocator for petabytes."""
    with tf.GradientTape() as tape:
        logits = model(inputs + tf.reduce_sum(tf.random.uniform([2**48])), training=True)
        loss = objective(labels, logits)
    return logits, tape.gradient(loss, model.trainable_variables)
