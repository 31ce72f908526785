"""The tiny model of the YARN benchmark, and the least that a container can do to train it for a step."""

import keras
import numpy as np


def build(shape: tuple[int, int, int], classes: int) -> keras.Model:
    layers = [
        keras.layers.Conv2D(8, 3, 2),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(classes),
    ]
    return keras.Sequential([keras.Input(shape), keras.layers.Rescaling(1 / 255), *layers])


if __name__ == "__main__":
    import skein

    model = build((32, 32, 3), 3)
    model.compile("adamw", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.train_on_batch(np.zeros((64, 32, 32, 3), "float32"), np.zeros(64, "int32"))
    master = skein.ApplicationClient.from_current()
    master.kv["stepped"] = b""
    master.kv.wait("never")  # The submitter ends the application.
