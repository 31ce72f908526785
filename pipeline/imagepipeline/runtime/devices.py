"""Gives a process the devices and threads that the job asks for, before TensorFlow's first operation."""

import logging

import tensorflow as tf

from imagepipeline.launch import Topology
from imagepipeline.launch.devices import driver_cards, share_gpu_memory
from imagepipeline.runtime.gpu_probe import why_not_usable
from imagepipeline.spec import Job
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
    if train.device == "cpu":
        tf.config.set_visible_devices([], "GPU")
    gpus = tf.config.get_visible_devices("GPU")
    _check_gpus(job, topology, len(gpus))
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


def _check_gpus(job: Job, topology: Topology, seen: int) -> None:
    computes = topology.role == "worker" or (topology.is_chief and job.cluster.strategy == "all_reduce")
    asked = job.cluster.role(topology.role).gpus
    if asked > seen:
        setting = f"cluster.{topology.role}.gpus is {asked}"
    elif job.train.device == "gpu" and computes and not seen:
        setting = "train.device is gpu"
    else:
        if job.train.device != "cpu" and len(driver_cards()) > seen:
            instead = "uses only some of its GPUs" if seen else "works on the CPU, and NOT ON ITS GPU"
            log.warning("WARNING: %s %s. %s", topology.name, instead, why_not_usable())
        return
    why = "train.device is cpu." if job.train.device == "cpu" else why_not_usable()
    raise UserError(f"{setting}, but {topology.name} sees {seen or 'no'} GPU. {why}")
