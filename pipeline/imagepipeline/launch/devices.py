"""Finds a host's GPUs and hands particular ones to a process, without TensorFlow."""

import os
import re
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from imagepipeline.spec.cluster import ClusterSettings, Role
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.progress import activity

_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_NVIDIA_LINE = re.compile(r"GPU (\d+): (.*?)(?: \(UUID: (\S+)\))?")
_MIG_LINE = re.compile(r"\s+(MIG \S+)\s+Device\s+\d+: \(UUID: (\S+)\)")
_AS_NVIDIA_SMI = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
"""CUDA would number the fastest card first."""
_AMD = "an AMD GPU"
_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_RELEASE_SECONDS = 15
"""How long the containers of an application that has just ended may take to let go of their cards."""


class Card(NamedTuple):
    number: str
    name: str
    identity: str
    """The same in every container of a host, however they number their cards."""

    @property
    def handle(self) -> str:
        """Returns what the variables call it. A MIG slice has only its whole card's number."""
        return self.identity if self.identity.startswith("MIG-") else self.number


def driver_cards(environment: Mapping[str, str] = os.environ) -> list[Card]:
    """Returns the GPUs that the driver shows and that the variables do not hide, in the variables' order."""
    nvidia = _nvidia_cards()
    cards = nvidia or _amd_cards()
    if (allowed := _allowed(_VARIABLES[0 if nvidia else 1], environment)) is None:
        return cards
    named = (next((card for card in cards if _is_called(card, name)), None) for name in allowed)
    return list(dict.fromkeys(filter(None, named)))


def offered_cards(is_asked_for: bool) -> list[Card]:
    """Returns the cards that a job should use. Unasked and without ROCm, AMD's are a laptop's graphics."""
    cards = driver_cards()
    if cards and cards[0].name == _AMD and not is_asked_for:
        return cards if any(metadata.distributions(name="tensorflow-rocm")) else []
    return cards


def driver_version() -> str | None:
    return next(iter(_nvidia_smi("--query-gpu=driver_version", "--format=csv,noheader")), None)


def share_gpu_memory() -> None:
    """Makes TensorFlow take a card's memory as it needs it. It would take all, and leave trainers none."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def variables_showing(cards: Iterable[Card]) -> dict[str, str]:
    return dict.fromkeys(_VARIABLES, ",".join(card.handle for card in cards)) | _AS_NVIDIA_SMI


def visible_devices(positions: Iterable[int], environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that show a process only these of the GPUs that `environment` shows."""
    wanted, variables = list(positions), {}
    for variable in _VARIABLES:
        if (allowed := _allowed(variable, environment)) is None:
            variables[variable] = ",".join(map(str, wanted))
        else:
            variables[variable] = ",".join(name for at, name in enumerate(allowed) if at in wanted)
    return variables | {name: environment.get(name, order) for name, order in _AS_NVIDIA_SMI.items()}


def is_given_cards(cluster: ClusterSettings, role: Role) -> bool:
    """Returns whether we choose the role's cards, which we do not if its `env` names them."""
    return cluster.asks_for_gpus and not set(_VARIABLES) & cluster.role(role).env.keys()


def own_gpus(
    cluster: ClusterSettings, role: Role, before: Iterable[Role], claimed: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Returns the variables that give a process the next cards after the roles `before` it on its host."""
    if not is_given_cards(cluster, role):
        return {}
    first = sum(cluster.role(each).gpus for each in before)
    environment = {**os.environ, **cluster.env, **(claimed or {})}
    return visible_devices(range(first, first + cluster.role(role).gpus), environment)


@contextmanager
def claimed_cards(
    count: int, advice: str = "", seconds: float | None = None, environment: Mapping[str, str] = os.environ
) -> Iterator[dict[str, str]]:
    """Claims cards against all our other processes on this host, and yields the variables that show them.

    A claim is the name of an abstract socket. It needs no file, holds across users and ends with its process.
    """
    if count and not (cards := driver_cards(environment)):
        yield {}  # TensorFlow may know better. If not, it says why.
        return
    deadline = time.monotonic() + (_RELEASE_SECONDS if seconds is None else seconds)
    with ExitStack() as claims:
        with activity("waiting for GPUs that other runs have claimed"):
            while len(own := _claim(cards if count else [], count, claims)) < count:
                claims.close()  # Or two that each have half of what they need would wait for each other.
                if time.monotonic() > deadline:
                    raise RetriableError(
                        f"{socket.gethostname()} has {len(cards)} GPUs, of which {len(own)} are free, and "
                        f"this process needs {count}. {advice}"
                    )
                time.sleep(1)
        yield variables_showing(own)


def _claim(cards: Iterable[Card], count: int, claims: ExitStack) -> list[Card]:
    own: list[Card] = []
    for card in cards:
        with suppress(OSError):
            if len(own) < count:
                claim = claims.enter_context(socket.socket(socket.AF_UNIX))
                claim.bind(f"\0imagepipeline-gpu-{card.identity}")
                own.append(card)
    return own


def _allowed(variable: str, environment: Mapping[str, str]) -> list[str] | None:
    """Where only one of the two variables is set, it speaks for both."""
    text = next((environment[name] for name in (variable, *_VARIABLES) if name in environment), None)
    return None if text is None else [name.strip() for name in text.split(",")]


def _is_called(card: Card, name: str) -> bool:
    """CUDA takes the start of a UUID too."""
    return name == card.number or (name.startswith(("GPU-", "MIG-")) and card.identity.startswith(name))


def _nvidia_smi(*options: str) -> list[str]:
    try:
        done = subprocess.run(["nvidia-smi", *options], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return done.stdout.splitlines()


def _nvidia_cards() -> list[Card]:
    """A card that is divided with MIG counts as its slices, which follow it in the list."""
    cards: list[list[Card]] = []
    for line in _nvidia_smi("-L"):
        if whole := _NVIDIA_LINE.fullmatch(line):
            cards.append([Card(whole[1], whole[2], whole[3] or whole[1])])
        elif part := _MIG_LINE.fullmatch(line):
            number, name, _ = cards[-1][0]
            cards[-1].append(Card(number, f"{name} {part[1]}", part[2]))
    return [card for whole_card, *slices in cards for card in slices or [whole_card]]


def _amd_cards() -> list[Card]:
    """The kernel lists CPUs there too, with the id 0."""
    identities = []
    for file in sorted(_AMD_NODES.glob("*/gpu_id"), key=lambda file: int(file.parent.name)):
        with suppress(OSError):
            identities += [each for each in file.read_text().split() if each != "0"]
    return [Card(str(number), _AMD, each) for number, each in enumerate(identities)]
