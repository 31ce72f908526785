"""Gives a process the devices and threads that the job asks for, before TensorFlow's first operation."""

import logging
from contextlib import suppress

import tensorflow as tf

from imagepipeline.launch import Topology
from imagepipeline.launch.devices import offered_cards, share_gpu_memory
from imagepipeline.runtime.gpu_probe import Probe, probe, why_not_usable
from imagepipeline.runtime.libraries import tensorflow_has_started
from imagepipeline.spec import Job
from imagepipeline.startup import is_our_process
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.documents import Json

log = logging.getLogger(__name__)


def claim_devices(job: Job, topology: Topology) -> Json:
    """Returns what the process works with, as the result records it: `gpus` by name, and `threads`."""
    train, threading = job.train, tf.config.threading
    share_gpu_memory()
    if train.threads.intra_op:
        threading.set_intra_op_parallelism_threads(train.threads.intra_op)
    if train.threads.inter_op:
        threading.set_inter_op_parallelism_threads(train.threads.inter_op)
    if train.deterministic:
        tf.config.experimental.enable_op_determinism()
        tf.random.set_seed(train.seed)  # Or an operation without a seed of its own refuses to run.
    probed = probe() if train.device != "cpu" and tf.config.list_physical_devices("GPU") else None
    gpus = show_only_usable(probed)
    _check_gpus(job, topology, len(gpus), probed)
    for at in range(len(gpus)) if tensorflow_has_started() else ():
        with suppress(ValueError):  # An earlier stage's peak is not this one's.
            tf.config.experimental.reset_memory_stats(f"GPU:{at}")
    names = [tf.config.experimental.get_device_details(gpu).get("device_name", "GPU") for gpu in gpus]
    log.info("%s works on %s", topology.name, f"GPU: {', '.join(names)}" if names else "the CPU")
    return {
        "device": "gpu" if gpus else "cpu",
        "gpus": names,
        "threads": {
            "intra_op": threading.get_intra_op_parallelism_threads() or None,
            "inter_op": threading.get_inter_op_parallelism_threads() or None,
        },
    }


def show_only_usable(probed: Probe | None) -> list[tf.config.PhysicalDevice]:
    """Hides from TensorFlow the cards that have not passed the probe, and returns the others."""
    tf.config.set_visible_devices(gpus := _usable_gpus(probed), "GPU")
    return gpus


def started_with_other_gpus() -> bool:
    """Returns whether this process's TensorFlow has hidden the GPUs, or has opened one that does not work."""
    if not tf.config.list_physical_devices("GPU"):
        return False
    visible = tf.config.get_visible_devices("GPU")
    return visible != _usable_gpus(probe()) if visible else is_our_process()


def _usable_gpus(probed: Probe | None) -> list[tf.config.PhysicalDevice]:
    """A card that a caller of the Python API has hidden stays hidden."""
    listed, visible = tf.config.list_physical_devices("GPU"), tf.config.get_visible_devices("GPU")
    return [gpu for at, gpu in enumerate(listed) if probed and at in probed.usable and gpu in visible]


def _check_gpus(job: Job, topology: Topology, usable: int, probed: Probe | None) -> None:
    device, launcher = job.train.device, job.cluster.launcher
    computes = topology.role == "worker" or (topology.is_chief and job.cluster.strategy == "all_reduce")
    asked = job.cluster.role(topology.role).gpus
    if asked > usable:
        setting = f"cluster.{topology.role}.gpus is {asked}"
    elif device == "gpu" and computes and not usable:
        setting = "train.device is gpu"
    else:
        if device != "cpu" and ((probed and probed.failures) or len(offered_cards(device == "gpu")) > usable):
            instead = "uses only some of its GPUs" if usable else "works on the CPU, and NOT ON ITS GPU"
            log.warning("WARNING: %s %s. %s", topology.name, instead, why_not_usable(probed, launcher))
        return
    why = "train.device is cpu." if device == "cpu" else why_not_usable(probed, launcher)
    raise UserError(f"{setting}, but {topology.name} sees {usable or 'no'} GPU. {why}")
