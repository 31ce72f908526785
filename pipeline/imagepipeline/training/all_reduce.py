"""Chooses how the replicas of an all-reduce exchange their gradients."""

import logging

import tensorflow as tf

from imagepipeline.launch import Topology
from imagepipeline.spec import Job
from imagepipeline_data.errors import UserError

_NOTING_SECONDS = 10
"""TensorFlow gives up this long after a stall has been noted, so that the note is in the store by then."""

log = logging.getLogger(__name__)


def uses_nccl(job: Job, topology: Topology, gpus: int) -> bool:
    """NCCL refuses two processes on one card. The ring does not mind."""
    if gpus and topology.shares_gpus and job.cluster.communication == "nccl":
        raise UserError(
            "cluster.communication is nccl, which needs a card for each process, but some share one. Start "
            "fewer workers, give each its own with cluster.ROLE.gpus, or set cluster.communication to auto."
        )
    return bool(gpus) and not topology.shares_gpus and job.cluster.communication != "ring"


def communication_of(
    job: Job, topology: Topology, gpus: int
) -> tf.distribute.experimental.CommunicationOptions:
    """Left to choose, TensorFlow 2.22 sends GPUs' gradients between workers through gRPC."""
    kinds = tf.distribute.experimental.CommunicationImplementation
    return tf.distribute.experimental.CommunicationOptions(
        implementation=kinds.NCCL if uses_nccl(job, topology, gpus) else kinds.RING,
        # A dead peer is noticed by itself. One that is alive and stuck would hang the others for ever.
        timeout_seconds=job.train.stall_seconds + _NOTING_SECONDS,
    )


def all_reduce_strategy(job: Job, topology: Topology, gpus: int) -> tf.distribute.Strategy:
    """Joins the other workers, and returns once all have. Call it before TensorFlow's first operation."""
    if topology.size == 1:
        if gpus < 2:
            return tf.distribute.get_strategy()
        without_nccl = None if uses_nccl(job, topology, gpus) else tf.distribute.ReductionToOneDevice()
        return tf.distribute.MirroredStrategy(cross_device_ops=without_nccl)
    communication = communication_of(job, topology, gpus)
    if gpus and topology.shares_gpus and topology.is_chief:
        log.warning("Some processes share a GPU, so gradients take the ring. Fewer workers would be faster.")
    cluster = tf.train.ClusterSpec({role: list(topology.addresses[role]) for role in ("chief", "worker")})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        cluster, task_type=topology.role, task_id=topology.index, num_accelerators={"GPU": gpus}
    )
    return tf.distribute.MultiWorkerMirroredStrategy(resolver, communication)
