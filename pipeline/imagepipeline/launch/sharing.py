"""Divides a host's GPUs among a task's processes where the job has not, whichever launcher started them."""

import logging
import os
import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from imagepipeline.launch.devices import Card, offered_cards, variables_showing
from imagepipeline.launch.task import LaunchSpec
from imagepipeline.launch.topology import Topology
from imagepipeline_data.progress import activity

Cards = tuple[str, ...]

log = logging.getLogger(__name__)


def take_own_cards(task: LaunchSpec, topology: Topology) -> Topology:
    """Hides the other processes' cards from this one. Call it before TensorFlow starts."""
    job = task.run.job
    if len(task.members) == 1 or job.train.device == "cpu":
        return topology
    is_assigned = job.cluster.asks_for_gpus
    offered = offered_cards(is_assigned or job.train.device == "gpu")
    cards = {_name_among_hosts(card): card for card in offered}
    if topology.rank is None:
        if cards and not is_assigned:  # The last card is the likeliest to be left over.
            os.environ.update(variables_showing(offered[-1:] if topology.role == "evaluator" else []))
        return topology
    if not cards:
        task.post(topology, "cards", {"cards": []})
        return topology
    with activity("waiting to learn the other processes' GPUs"):
        seen = [tuple(each["cards"]) for each in task.gather(topology, "cards", {"cards": list(cards)})]
    shares = seen if is_assigned else shared_out(seen)
    if (own := shares[topology.rank]) != seen[topology.rank]:
        os.environ.update(variables_showing([cards[name] for name in own]))
        numbers = ", ".join(cards[name].number for name in own)
        log.info("%s takes GPU %s of its host's %d", topology.name, numbers, len(cards))
    taken = [name for share in shares for name in share]
    return replace(topology, shares_gpus=len(set(taken)) < len(taken))


def shared_out(seen: Sequence[Cards]) -> list[Cards]:
    """Returns each process's cards, given those that it sees.

    Processes that see the same cards divide them, and take turns if there are too few. All then get as many
    as the one that gets fewest, since all-reduce needs the same number in each.
    """
    rivals = Counter(filter(None, seen))
    if max(rivals.values(), default=1) == 1:
        return list(seen)
    count = min(max(1, len(cards) // processes) for cards, processes in rivals.items())
    shares = []
    for rank, cards in enumerate(seen):
        first = seen[:rank].count(cards) * count
        shares.append(cards and tuple(cards[at % len(cards)] for at in range(first, first + count)))
    return shares


def _name_among_hosts(card: Card) -> str:
    is_uuid = card.identity.startswith(("GPU-", "MIG-"))
    return card.identity if is_uuid else f"{socket.gethostname()}/{card.identity}"
