"""Gives a process the devices and threads that the job asks for, before TensorFlow's first operation."""

import os

import tensorflow as tf

from imagepipeline.launch import Topology
from imagepipeline.spec import Job
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage.documents import Json


def claim_devices(job: Job, topology: Topology) -> Json:
    """Returns what the process works with, as the result records it: `gpus` by name, and `threads`."""
    train, threading = job.train, tf.config.threading
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Roles on one machine may share a GPU.
    if train.threads.intra_op:
        threading.set_intra_op_parallelism_threads(train.threads.intra_op)
    if train.threads.inter_op:
        threading.set_inter_op_parallelism_threads(train.threads.inter_op)
    if train.device == "cpu":
        tf.config.set_visible_devices([], "GPU")
    gpus = tf.config.get_visible_devices("GPU")
    _check_gpus(job, topology, len(gpus))
    details = (tf.config.experimental.get_device_details(gpu) for gpu in gpus)
    return {
        "device": "gpu" if gpus else "cpu",
        "gpus": [each.get("device_name", "GPU") for each in details],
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
        return
    raise UserError(
        f"{setting}, but {topology.name} sees {seen or 'no'} GPU. Check the node's driver, "
        "CUDA_VISIBLE_DEVICES and that TensorFlow there is built for its GPUs, or train on the CPU."
    )
