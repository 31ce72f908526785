"""Logical CPUs stand in for GPUs. TensorFlow takes those only as it starts, so some tests have a process."""

import json
import subprocess
import sys
from contextlib import nullcontext

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import imagepipeline
from imagepipeline.artifacts.caches import feature_cache
from imagepipeline.launch import Topology
from imagepipeline.runtime.features import decoded
from imagepipeline.runtime.forward import Forward
from imagepipeline.spec import parse_job
from imagepipeline.training.all_reduce import communication_of
from imagepipeline.training.batches import Batch, ReplicaBatch
from imagepipeline.training.step import Learner, Replicated
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.hashes import sha1_of
from imagepipeline_data.storage import Store
from tests.support import tiny
from tests.support.sources import photo
from tests.support.training import Workshop
from tests.support.training_hooks import plain

ON_THREE_DEVICES = """
import json, sys, tensorflow as tf
cpu, = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
"""
A_RUN = """
sys.modules["openvino"] = None  # It would take the work of these devices, which are CPUs after all.
import imagepipeline
from imagepipeline.runtime import forward

used, with_values = [], forward._with_values
def noting_the_device(model, values):
    compute = with_values(model, values)
    def noted(batch):
        used.append((model.name, (outputs := compute(batch)).device[-5:]))
        return outputs
    return noted
forward._with_values = noting_the_device
result = imagepipeline.run(sys.argv[1], store=sys.argv[2], until="evaluate")
print(json.dumps([result["metrics"], sorted({device for name, device in used if name == "backbone"})]))
"""
THE_SELF_TEST = """
from imagepipeline.doctor import self_test

def findings():
    return self_test.examine_devices(["/device:CPU:1"], seconds=0, side=32)

print(json.dumps([vars(each) for each in findings()]))
print(json.dumps(vars(self_test._all_reduce(["/device:CPU:1", "/device:CPU:2"]))))
features = self_test._features
self_test._features = lambda device, pixels: features(device, pixels + ("CPU:1" in device))
print(json.dumps(next(each for each in findings() if each.check == "features").ok))
"""


def printed_by(script, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", ON_THREE_DEVICES + script, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def features_in(folder):
    [key] = (folder / "cache/features").iterdir()
    cache = feature_cache(Store.at(folder), key.name)
    sha1s = pa.array(sorted(sha1_of(file.read_bytes()) for file in folder.parent.glob("photos/*/*")))
    return np.frombuffer(b"".join(cache.read(cache.find(sha1s))), "float32")


def test_the_backbone_pass_uses_every_device_and_gives_the_features_that_openvino_does(tmp_path):
    job = tiny.write_job(tmp_path)
    [(metrics, devices)] = printed_by(A_RUN, job, tmp_path / "three")
    assert devices == ["CPU:0", "CPU:1", "CPU:2"]
    alone = imagepipeline.run(job, store=tmp_path / "one", until="evaluate")["metrics"]
    assert metrics["accuracy"] == alone["accuracy"]
    three, one = (features_in(tmp_path / name) for name in ("three", "one"))
    np.testing.assert_allclose(three, one, atol=1e-5)


def test_the_self_test_passes_a_sound_device_and_fails_one_that_is_a_grey_level_off():
    findings, all_reduce, passes_the_wrong_one = printed_by(THE_SELF_TEST)
    assert [each["check"] for each in findings] == [
        "software",
        "features",
        "float32",
        "float16",
        *["speed"] * 3,
    ]
    assert all(each["ok"] for each in findings), findings
    assert "None" not in findings[0]["detail"] and "NCCL" in findings[0]["detail"]
    assert all_reduce["detail"] == "a sum over 2 devices is right"
    assert "pictures a second" in findings[-1]["detail"] and not passes_the_wrong_one


def test_several_decoders_keep_the_order():
    jpegs = [photo(number) for number in range(200)]
    assert np.array_equal(list(decoded(iter(jpegs), 3)), list(decoded(iter(jpegs), 1)))


class Greedy(keras.layers.Layer):
    """Asks the allocator for petabytes when its batch is over a limit."""

    def __init__(self, limit):
        super().__init__()
        self.limit = limit

    def call(self, inputs):
        size = 2**48 if (inputs.shape[0] or 0) > self.limit else 1
        return inputs + tf.reduce_sum(tf.random.uniform([size], maxval=1e-30))


def test_a_batch_that_does_not_fit_is_halved_until_it_does(caplog):
    """TensorFlow waits ten seconds before each refusal."""

    def outputs(limit, batch):
        return np.stack(list(Forward(keras.Sequential([keras.Input([2]), Greedy(limit)]), batch)(inputs)))

    inputs = np.arange(1, 75, dtype="float32").reshape(-1, 2)
    assert np.array_equal(outputs(5, 16), inputs)
    assert [record.args[1] for record in caplog.records if "ran out of memory" in record.msg] == [8, 4]
    with pytest.raises(UserError, match="too little memory for even one picture"):
        outputs(0, 1)


@pytest.mark.parametrize(
    ("error", "is_memory"),
    [
        (
            tf.errors.InternalError(
                None, None, "Failed copying input tensor: Dst tensor is not initialized."
            ),
            True,
        ),
        (tf.errors.NotFoundError(None, None, "No algorithm worked!  Error messages:"), True),
        (tf.errors.InternalError(None, None, "Blas xGEMM launch failed"), False),
    ],
)
def test_a_lack_of_memory_is_known_under_its_other_names(error, is_memory, monkeypatch):
    def compute(batch):
        if len(batch) > 2:
            raise error
        return tf.constant(batch)

    monkeypatch.setattr("imagepipeline.runtime.forward._with_values", lambda *_: compute)
    outputs = Forward(keras.Sequential([keras.Input([2]), keras.layers.Identity()]), 4)(np.ones((4, 2)))
    with nullcontext() if is_memory else pytest.raises(type(error)):
        assert len(list(outputs)) == 4


def test_training_that_does_not_fit_names_the_batch_size_and_is_not_retried(tmp_path):
    with pytest.raises(UserError, match=r"Lower train\.fine_tune\.batch_size from 8.*OOM when allocating"):
        Workshop(tmp_path).train(fine_tune={"batch_size": 8}, step="training_hooks:greedy_step")


@pytest.mark.parametrize(
    ("setting", "gpus", "is_shared", "expected"),
    [
        ("auto", 1, False, "NCCL"),
        ("ring", 1, False, "RING"),
        ("nccl", 0, True, "RING"),
        ("auto", 1, True, "RING"),
    ],
)
def test_all_reduce_asks_for_nccl_between_gpus_of_their_own(setting, gpus, is_shared, expected):
    job = parse_job({"source": {"synthetic": True}, "cluster": {"communication": setting}})
    assert communication_of(job, Topology(shares_gpus=is_shared), gpus).implementation.name == expected


def test_nccl_on_a_shared_card_is_refused():
    job = parse_job({"source": {"synthetic": True}, "cluster": {"communication": "nccl"}})
    with pytest.raises(UserError, match=r"some share one.*cluster\.ROLE\.gpus"):
        communication_of(job, Topology(shares_gpus=True), 1)


def test_a_step_whose_gradients_overflow_moves_no_weight():
    job = parse_job({"source": {"synthetic": True}, "train": {"optimizer": {"name": "sgd", "momentum": 0.9}}})
    engine = Replicated(Learner(model := plain((8, 8, 3), 2), job, hooked=False, scale_loss=True), None)

    def weights_after(weight):
        pixels = np.random.default_rng(0).uniform(0, 255, (2, 8, 8, 3)).astype("float32")
        share = ReplicaBatch(pixels, np.int32([0, 1]), np.float32([weight] * 2), np.zeros((2, 2), int))
        list(engine.train(iter([Batch(0, [np.arange(2)], [share])]), lambda _: 0.1, lambda: False))
        return np.concatenate([each.ravel() for each in model.get_weights()])

    first, overflowed, third = map(weights_after, (0.5, 1e38, 0.5))
    assert np.array_equal(first, overflowed) and not np.array_equal(first, third)


def test_an_overflow_in_float16_names_the_setting(tmp_path, store):
    job = tiny.write_job(tmp_path, frozen=False)
    model = json.loads((tmp_path / "model.json").read_text())
    model["config"]["layers"][1]["config"]["scale"] = 1000.0
    (tmp_path / "model.json").write_text(json.dumps(model))
    with pytest.raises(UserError, match=r"float16 may have overflowed: set train\.mixed_precision to false"):
        imagepipeline.run(job, ["train.mixed_precision=true"], store=store.root.uri, until="train")
    assert imagepipeline.run(job, ["train.epochs=1"], store=store.root.uri, until="train")["training"]
