"""`doctor --gpu`: does a GPU compute what the CPU does, and how fast? It needs no download and no store."""

import contextlib
import itertools
import platform
import time
from collections.abc import Callable, Iterator
from importlib import metadata

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from imagepipeline.doctor.findings import Finding
from imagepipeline.launch.devices import driver_version
from imagepipeline.model.network import join, new_head
from imagepipeline.runtime.forward import GPU_BATCH, Forward
from imagepipeline.spec import parse_job
from imagepipeline.training.batches import Batch, ReplicaBatch
from imagepipeline.training.freezing import use_mixed_precision
from imagepipeline.training.step import Learner, Replicated

_CPU = "/device:CPU:0"
_CLASSES, _STEPS = 4, 5
_TOLERANCES = {"features": 1e-4, "float32": 0.02, "float16": 0.1}
"""Relative errors. Training in float32 may use TensorFloat-32, which has as few digits as float16."""

Build = Callable[[], keras.Model]


def examine_devices(devices: list[str], *, seconds: float = 8, side: int = 160) -> Iterator[Finding]:
    """Compares each device with the CPU, and times ResNet-50 on the first."""
    yield Finding("software", True, _versions())
    pixels = np.random.default_rng(0).uniform(0, 255, (16, 32, 32, 3)).astype("float32")
    features, change = _features(_CPU, pixels), _trained(_CPU, pixels, mixed=False)
    for device in devices:
        yield _compared("features", device, _features(device, pixels), features)
        yield _compared("float32", device, _trained(device, pixels, mixed=False), change)
        yield _compared("float16", device, _trained(device, pixels, mixed=True), change)
    if len(devices) > 1:
        yield _all_reduce(devices)
    yield from _speeds(devices[0], seconds, side)


def _versions() -> str:
    """The wheel's `build_info` has no versions, so they are those of the packages that TensorFlow loads."""
    versions = {"Python": platform.python_version(), "TensorFlow": tf.__version__, "Keras": keras.__version__}
    for title, package in {"CUDA": "cuda-runtime", "cuDNN": "cudnn", "NCCL": "nccl"}.items():
        installed = metadata.distributions(name=f"nvidia-{package}-cu12")
        versions[title] = next((each.version for each in installed), "not from pip")
    versions["driver"] = driver_version() or "unknown"
    for card in map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU")):
        if capability := card.get("compute_capability"):
            versions[f"{card.get('device_name')} with compute capability"] = ".".join(map(str, capability))
    return ", ".join(f"{title} {version}" for title, version in versions.items())


def _all_reduce(devices: list[str]) -> Finding:
    """Sums a tensor over the devices, as a step does with its gradients. Between GPUs that is NCCL's work."""
    strategy = tf.distribute.MirroredStrategy(devices)

    def summed() -> tf.Tensor:
        replica = tf.distribute.get_replica_context()
        own = tf.fill([1 << 20], tf.cast(replica.replica_id_in_sync_group + 1, tf.float32))
        return replica.all_reduce("SUM", own)

    try:
        sums = strategy.experimental_local_results(
            tf.function(lambda: strategy.run(summed), autograph=False)()
        )
        is_right = all(np.all(each.numpy() == sum(range(len(devices) + 1))) for each in sums)
    except tf.errors.OpError as error:
        fix = "Run it again with NCCL_DEBUG=INFO, or set cluster.communication to ring."
        return Finding("all-reduce", False, f"{error.message.strip()[-300:]} {fix}")
    return Finding(
        "all-reduce", is_right, f"a sum over {len(devices)} devices is {'right' if is_right else 'wrong'}"
    )


def _every_kind_of_layer() -> keras.Model:
    """Builds a backbone that is shallow enough for rounding errors not to grow."""
    pixels = keras.Input((32, 32, 3))
    maps = layers.Conv2D(32, 3, strides=2)(layers.Rescaling(1 / 128, -1)(pixels))
    maps = layers.DepthwiseConv2D(3, strides=2, activation="gelu")(layers.BatchNormalization()(maps))
    tokens = layers.LayerNormalization()(layers.Reshape((-1, 32))(maps))
    tokens = layers.Add()([tokens, layers.MultiHeadAttention(2, 16)(tokens, tokens)])
    return keras.Model(pixels, layers.GlobalAveragePooling1D()(tokens), name="backbone")


def _network(device: str, build: Build) -> keras.Model:
    with tf.device(device):
        keras.utils.set_random_seed(0)
        backbone = build()
        network = join(backbone, new_head(backbone.output_shape[-1], _CLASSES, 0))
    random = np.random.default_rng(0)  # Each device draws other numbers from the same seed.
    for weight in network.trainable_weights:
        if weight.name == "kernel":
            weight.assign(random.normal(0, np.prod(weight.shape[:-1]) ** -0.5, weight.shape))
    return network


def _features(device: str, pixels: np.ndarray) -> np.ndarray:
    backbone = _network(device, _every_kind_of_layer).get_layer("backbone")
    return np.stack(list(Forward(backbone, len(pixels), devices=[device])(pixels)))


def _stepper(network: keras.Model, device: str, pixels: np.ndarray, *, mixed: bool) -> Callable[[], None]:
    """Returns a function that takes one of the trainer's own steps."""
    job = parse_job({"name": "self-test", "source": {"synthetic": True}, "train": {"optimizer": "sgd"}})
    rows = np.arange(len(pixels))
    labels, weights = (rows % _CLASSES).astype("int32"), np.full(len(rows), 1 / len(rows), "float32")
    batch = Batch(0, [rows], [ReplicaBatch(pixels, labels, weights, np.zeros((len(rows), 2), "int64"))])
    if mixed:
        use_mixed_precision(network)
    with tf.device(device):
        engine = Replicated(Learner(network, job, hooked=False, scale_loss=mixed), None)

    def step() -> None:
        with tf.device(device):
            list(engine.train(iter([batch]), lambda _: 0.01, lambda: False))

    return step


def _trained(device: str, pixels: np.ndarray, *, mixed: bool) -> np.ndarray:
    """Returns how far a few steps move each weight."""
    network = _network(device, _every_kind_of_layer)
    before, step = (
        [each.numpy() for each in network.trainable_weights],
        _stepper(network, device, pixels, mixed=mixed),
    )
    for _ in range(_STEPS):
        step()
    return np.concatenate(
        [(new.numpy() - old).ravel() for new, old in zip(network.trainable_weights, before, strict=True)]
    )


def _compared(check: str, device: str, found: np.ndarray, expected: np.ndarray) -> Finding:
    error, limit = float(np.linalg.norm(found - expected) / np.linalg.norm(expected)), _TOLERANCES[check]
    what = "features" if check == "features" else f"{_STEPS} training steps"
    return Finding(
        check, error <= limit, f"{what} on {device} differ from the CPU's by {error:.1e} (limit {limit:g})"
    )


def _speeds(device: str, seconds: float, side: int) -> Iterator[Finding]:
    def resnet() -> keras.Model:
        base = keras.applications.ResNet50(
            include_top=False, weights=None, input_shape=(side, side, 3), pooling="avg"
        )
        return keras.Model(base.input, base.output, name="backbone")

    pixels = np.random.default_rng(0).uniform(0, 1, (GPU_BATCH, side, side, 3)).astype("float32")
    network = _network(device, resnet)
    endless = Forward(network.get_layer("backbone"), len(pixels), devices=[device])(itertools.cycle(pixels))
    with contextlib.closing(endless) as features:
        yield _timed("features", device, seconds, side, len(pixels), lambda: [next(features) for _ in pixels])
    for kind in ("float32", "float16"):
        step = _stepper(network, device, pixels[:32], mixed=kind == "float16")
        yield _timed(f"training in {kind}", device, seconds, side, 32, step)


def _timed(
    what: str, device: str, seconds: float, side: int, pictures: int, work: Callable[[], object]
) -> Finding:
    if "GPU" in device:
        tf.config.experimental.reset_memory_stats(device)
    work()  # This one pays for tracing and tuning.
    started, rounds = time.monotonic(), 0
    while not rounds or time.monotonic() - started < seconds:
        work()
        rounds += 1
    rate = rounds * pictures / (time.monotonic() - started)
    told = f"ResNet-50 at {side} px, {what}: {rate:,.0f} pictures a second"
    if "GPU" in device:  # Without oneDNN, TensorFlow counts no memory on a CPU.
        told += f", {tf.config.experimental.get_memory_info(device)['peak'] >> 20:,} MiB at most"
    return Finding("speed", True, told)
