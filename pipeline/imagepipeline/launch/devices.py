"""Finds a host's GPUs and hands particular ones to a process, without TensorFlow."""

import os
import re
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from imagepipeline.spec.cluster import ClusterSettings, Role
from imagepipeline_data.errors import RetriableError

_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_NVIDIA_LINE = re.compile(r"^GPU (\d+): (.*?)(?: \(UUID: (\S+)\))?$", re.MULTILINE)
_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_RELEASE_SECONDS = 15
"""How long the containers of an application that has just ended may take to let go of their cards."""


class Card(NamedTuple):
    number: str
    name: str
    identity: str
    """The same in every container of a host, however they number their cards."""


def driver_cards() -> list[Card]:
    """Returns the GPUs that the driver shows and that this process's variables do not hide."""
    cards = _nvidia_cards() or _amd_cards()
    for allowed in (os.environ[name].split(",") for name in _VARIABLES if name in os.environ):
        return [card for card in cards if card.number in allowed or card.identity in allowed]
    return cards


def share_gpu_memory() -> None:
    """Makes TensorFlow take a card's memory as it needs it. It would take all, and leave trainers none."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def visible_devices(positions: Iterable[int], environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that show a process only these of the GPUs that `environment` shows."""
    wanted, variables = list(positions), {}
    for variable in _VARIABLES:
        if (allowed := environment.get(variable)) is None:
            variables[variable] = ",".join(map(str, wanted))
        else:
            variables[variable] = ",".join(
                device for at, device in enumerate(allowed.split(",")) if at in wanted
            )
    return variables


def own_gpus(cluster: ClusterSettings, role: Role, before: Iterable[Role]) -> dict[str, str]:
    """Returns the variables that give a process the next cards after the roles `before` it on its host."""
    if not cluster.asks_for_gpus or set(_VARIABLES) & cluster.role(role).env.keys():
        return {}
    first = sum(cluster.role(each).gpus for each in before)
    return visible_devices(range(first, first + cluster.role(role).gpus), {**os.environ, **cluster.env})


@contextmanager
def claimed_cards(count: int) -> Iterator[dict[str, str]]:
    """Claims cards against all our other processes on this host, and yields the variables that show them.

    A claim is the name of an abstract socket. It needs no file, holds across users and ends with its process.
    """
    if count and not (cards := driver_cards()):
        yield {}  # TensorFlow may know better. If not, it says why.
        return
    deadline = time.monotonic() + _RELEASE_SECONDS
    while True:
        with ExitStack() as claims:
            own: list[str] = []
            for card in cards if count else ():
                with suppress(OSError):
                    if len(own) < count:
                        claims.enter_context(socket.socket(socket.AF_UNIX)).bind(
                            f"\0imagepipeline-gpu-{card.identity}"
                        )
                        own.append(card.number)
            if len(own) == count:
                yield dict.fromkeys(_VARIABLES, ",".join(own)) | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
                return
        if time.monotonic() > deadline:
            raise RetriableError(
                f"{socket.gethostname()} has {len(cards)} GPUs, of which {len(own)} are free, and this "
                f"process needs {count}. Where YARN does not count GPUs, it goes by memory and vcores: "
                "ask for so much of one that a node fits only as many containers as it has cards."
            )
        time.sleep(1)


def _nvidia_cards() -> list[Card]:
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [Card(number, name, uuid or number) for number, name, uuid in _NVIDIA_LINE.findall(listed)]


def _amd_cards() -> list[Card]:
    """The kernel lists CPUs there too, with the id 0."""
    identities = []
    for file in sorted(_AMD_NODES.glob("*/gpu_id"), key=lambda file: int(file.parent.name)):
        with suppress(OSError):
            identities += [each for each in file.read_text().split() if each != "0"]
    return [Card(str(number), "an AMD GPU", each) for number, each in enumerate(identities)]
