"""What plain Keras takes for the same network. It runs in a process of its own, and prints JSON."""

import json
import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from imagepipeline.artifacts.runs import Run
from imagepipeline.model.network import load_network
from imagepipeline_data.dataset import Dataset

BATCH = 32
TIMED_EPOCHS, EPOCHS = 2, 50


def frozen_fit(run: Run) -> None:
    """The usual recipe: `fit` a dense layer over the frozen backbone, on the run's own splits.

    Two epochs are timed and the second is scaled up. The accuracy is that of all fifty, which cost
    little on features that are computed once, since a frozen backbone gives the same ones each epoch.
    """
    keras.utils.set_random_seed(0)
    dataset, backbone = (
        Dataset.open(run.output("preprocess")),
        load_network(run.output("export")).get_layer("backbone"),
    )
    train, validation, test = (_photos(run, dataset, split) for split in ("train", "validation", "test"))

    def classifier(*layers: keras.Layer) -> keras.Model:
        model = keras.Sequential([*layers, keras.layers.Dense(len(dataset.classes), activation="softmax")])
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    ends = [time.monotonic()]
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.monotonic()))
    classifier(backbone).fit(
        train, validation_data=validation, epochs=TIMED_EPOCHS, callbacks=[clock], verbose=0
    )
    seconds = ends[-1] - ends[0] + (ends[-1] - ends[-2]) * (EPOCHS - TIMED_EPOCHS)

    def features(photos: tf.data.Dataset) -> tuple[np.ndarray, np.ndarray]:
        return backbone.predict(photos, verbose=0), np.concatenate([labels for _, labels in photos])

    head = classifier()
    head.fit(*features(train), batch_size=BATCH, epochs=EPOCHS, verbose=0)
    print(json.dumps({"seconds": seconds, "accuracy": head.evaluate(*features(test), verbose=0)[1]}))


def _photos(run: Run, dataset: Dataset, split: str) -> tf.data.Dataset:
    rows = dataset.split(split, ["key", "class_index"])
    files = [str(Path(run.job.source.folder.path, key)) for key in rows["key"].to_pylist()]

    def load(file: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        photo = tf.io.decode_jpeg(tf.io.read_file(file), channels=3)
        return keras.ops.image.resize(
            photo, run.job.image.shape[:2], crop_to_aspect_ratio=True, antialias=True
        ), label

    photos = tf.data.Dataset.from_tensor_slices((files, rows["class_index"].to_pylist()))
    return photos.map(load, tf.data.AUTOTUNE).cache().batch(BATCH).prefetch(tf.data.AUTOTUNE)


if __name__ == "__main__":
    frozen_fit(Run.open(sys.argv[1]))
