import json

import keras
import pytest

from imagepipeline.spec import parse_job
from imagepipeline.training.step import Learner
from imagepipeline_data.errors import UserError
from tests.support import forks
from tests.support.training_hooks import noisy

MIRRORED = """
import json, keras, numpy as np, tensorflow as tf
cpu, = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
from imagepipeline.spec import parse_job
from imagepipeline.training.batches import Batch, ReplicaBatch
from imagepipeline.training.step import Learner, Replicated
from tests.support import forks
from tests.support.training_hooks import noisy

strategy = tf.distribute.MirroredStrategy(["CPU:1", "CPU:2"])
shares = [
    ReplicaBatch(np.full((2, 8, 8, 3), at, "f4"), np.int32([0, 1]), np.float32([.2, .3]), np.full((2, 2), at))
    for at in (20, 200)
]

def step(build, strategy, shares, optimizer="sgd"):
    job = parse_job({"name": "x", "source": {"synthetic": True}, "train": {"optimizer": optimizer}})
    with (strategy or tf.distribute.get_strategy()).scope():
        keras.utils.set_random_seed(0)
        learner = Learner(build(), job, hooked=False, scale_loss=True)
    before = learner.model.get_weights()
    batch = Batch(0, np.array_split(np.arange(4), len(shares)), shares)
    (result,) = Replicated(learner, None, strategy).train(iter([batch]), lambda step: 0.1, lambda: False)
    return learner.model, before, result

def linear():
    pixels = keras.Input((8, 8, 3))
    return keras.Model(pixels, keras.layers.Dense(2)(keras.layers.GlobalAveragePooling2D()(pixels)))

model, before, result = step(lambda: noisy((8, 8, 3), 2), strategy, shares, "adamw")
copies = [strategy.experimental_local_results(weight.value) for weight in model.weights]
whole = [ReplicaBatch(*map(np.concatenate, zip(*shares)))]
steps = [step(linear, strategy, shares), step(linear, None, whole)]
print(json.dumps({
    "logits": len(result.logits),
    "alike": [bool(np.array_equal(*pair)) for pair in copies],
    "moved": [not np.array_equal(pair[0], old) for pair, old in zip(copies, before)],
    "distances": [float(np.abs(model.get_weights()[0] - start[0]).sum()) for model, start, _ in steps],
}))
"""


def test_two_devices_keep_equal_weights_and_take_the_step_that_one_device_takes():
    """Two logical CPUs stand in for a machine's GPUs. Gradients summed twice would double the step."""
    child = forks.python(MIRRORED)
    assert child.returncode == 0, child.stderr
    found = json.loads(child.stdout)
    assert found["logits"] == 4
    assert all(found["alike"])
    assert all(found["moved"][2:6]), "gamma, beta, mean and variance"
    on_two, on_one = found["distances"]
    assert on_two == pytest.approx(on_one, rel=1e-3)
    assert on_one > 1e-3


def test_a_keras_that_reduces_gradients_elsewhere_stops_training(monkeypatch):
    for kind in keras.optimizers.AdamW.__mro__:
        if "_all_reduce_sum_gradients" in vars(kind):
            monkeypatch.delattr(kind, "_all_reduce_sum_gradients")
    job = parse_job({"name": "x", "source": {"synthetic": True}})
    with pytest.raises(UserError, match="relies on Keras's `_all_reduce_sum_gradients`"):
        Learner(noisy((8, 8, 3), 2), job, hooked=False, scale_loss=False)
