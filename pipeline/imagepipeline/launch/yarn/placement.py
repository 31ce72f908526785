"""Refuses what YARN could never place. YARN itself lets some such requests wait for ever."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from imagepipeline.spec.cluster import ROLES, ClusterSettings, ContainerSettings, RoleSettings
from imagepipeline_data.errors import RetriableError, UserError, did_you_mean
from imagepipeline_data.storage import Store
from imagepipeline_data.storage.private import require_protection

if TYPE_CHECKING:
    import skein


def require_shared_store(cluster: ClusterSettings, store: Store) -> None:
    if store.root.is_local:
        raise UserError(
            f"cluster.launcher is yarn, but the store {store.root} is on this host's disk, which containers "
            "cannot reach. Give --store hdfs://..., or set IMAGEPIPELINE_STORE."
        )
    require_protection(store.root, "The key to a YARN application")
    if (Store.at(cluster.environment_store) if cluster.environment_store else store).root.is_on_s3:
        raise UserError(
            "cluster.launcher is yarn, whose nodes fetch their Python environments from HDFS and not from "
            "S3. Set cluster.environment_store to an hdfs:// URI."
        )


def find_queue(driver: skein.Client, name: str) -> skein.model.Queue:
    """Finds a queue by its short or its full name."""
    queues = driver.get_all_queues()
    for queue in queues:
        if f".{name}".endswith(f".{queue.name}") or queue.name.endswith(f".{name}"):
            return queue
    names = [queue.name for queue in queues]
    raise UserError(f'cluster.queue is "{name}", and YARN has no such queue. {did_you_mean(name, names)}')


def check_placement(driver: skein.Client, queue: str, containers: Mapping[str, ContainerSettings]) -> bool:
    """Takes settings by their key under `cluster`. Returns whether YARN counts GPUs as a resource."""
    found, nodes = find_queue(driver, queue), driver.get_nodes(states=["RUNNING"])
    if not nodes:
        raise RetriableError("YARN has no running NodeManager. Try again once there is one.")
    counts_gpus = any(node.total_resources.gpus for node in nodes)
    for key, settings in containers.items():
        label = settings.node_label or found.default_node_label
        candidates = _nodes_with_label(
            f"cluster.{key}", label if label != "<DEFAULT_PARTITION>" else "", nodes
        )
        if settings.node_label and not {"*", label} & found.node_labels:
            allowed = [each.name for each in driver.get_all_queues() if {"*", label} & each.node_labels]
            raise UserError(
                f'cluster.{key}.node_label is "{label}", which the queue "{queue}" may not use. '
                f"Set cluster.queue to one that may: {', '.join(allowed) or 'there is none'}."
            )
        gpus = settings.gpus if isinstance(settings, RoleSettings) and counts_gpus else 0
        _check_size(
            f"cluster.{key}",
            {"memory": settings.mebibytes, "vcores": settings.vcores, "gpus": gpus},
            candidates,
        )
    return counts_gpus


def uncounted_gpus(cluster: ClusterSettings) -> str | None:
    """Says what becomes of a job's `gpus` on a cluster that shows this host no GPU resource."""
    if not (roles := [role for role in ROLES if cluster.instances(role) and cluster.role(role).gpus]):
        return None
    anywhere = [f"cluster.{role}.node_label" for role in roles if not cluster.role(role).node_label]
    return (
        f"YARN shows no GPU resource, so it is not asked for the GPUs of {', '.join(roles)}. Each container "
        "claims its cards on the node that it is given. "
        + (f"Set {' and '.join(anywhere)}, or that may be a node without any. " if anywhere else "")
        + "If the cluster does count GPUs, copy its resource-types.xml into this host's Hadoop settings."
    )


def _nodes_with_label(
    key: str, label: str, nodes: Sequence[skein.model.NodeReport]
) -> list[skein.model.NodeReport]:
    if not label:
        return list(nodes)  # A label that is not exclusive lends its nodes to everybody.
    if labelled := [node for node in nodes if label in node.labels]:
        return labelled
    labels = sorted({each for node in nodes for each in node.labels})
    raise UserError(
        f'{key}.node_label is "{label}", which no running node has. Letter case counts, and the labels are: '
        f"{', '.join(labels) or 'none'}."
    )


def _check_size(key: str, wanted: Mapping[str, int], nodes: Sequence[skein.model.NodeReport]) -> None:
    for resource, amount in wanted.items():
        most = max(getattr(node.total_resources, resource) for node in nodes)
        if amount > most:
            unit = " MiB" if resource == "memory" else ""
            raise UserError(
                f"{key}.{resource} is {amount}{unit}, but the largest node that it may run on has "
                f"{most}{unit}. Ask for less."
            )
