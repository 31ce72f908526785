"""Makes sure that the processes of a task can reach each other, before TensorFlow tries.

TensorFlow waits for its peers without a word, and with the GIL held. Our leases would lapse, and the
launcher would blame whichever process had been first.
"""

import faulthandler
import os
import socket
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

import psutil

from imagepipeline.launch.loopback import confined_to_loopback
from imagepipeline.launch.task import LaunchSpec
from imagepipeline.launch.topology import Topology
from imagepipeline.spec.cluster import Role
from imagepipeline_data.errors import RetriableError
from imagepipeline_data.progress import activity
from imagepipeline_data.storage.documents import encode_json

_PATIENCE_SECONDS = 30
"""A pod's name takes a while to appear in DNS."""
_CONNECTING_SECONDS = 300
_LOOPBACK = ("localhost", "127.0.0.1")


@contextmanager
def connecting(task: LaunchSpec, topology: Topology, roles: Sequence[Role]) -> Iterator[None]:
    """Waits until all processes of these roles are here and have reached each other, and then runs the block.

    The block starts this process's server. If its address is on loopback, no other machine can reach it.
    If the block is stuck, as it is when a peer dies just then, the process ends.
    """
    peers = {
        f"{role}-{index}": address
        for role in roles
        for index, address in enumerate(topology.addresses.get(role, ()))
    }
    if len(peers) < 2:
        yield
        return
    with _listening(peers[topology.name], len(peers)):
        _wait_for_all(task, "listening", topology.name, peers)
        others = sorted(peers.keys() - {topology.name})
        _show_nccl_the_way([_reach(name, peers[name], peers[topology.name]) for name in others])
        _wait_for_all(task, "reached", topology.name, peers)
    faulthandler.dump_traceback_later(_CONNECTING_SECONDS, exit=True, file=sys.__stderr__ or sys.stderr)
    host, port = _split(peers[topology.name])
    try:
        with confined_to_loopback(port) if host in _LOOPBACK else nullcontext():
            yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _listening(address: str, peers: int) -> socket.socket:
    """Listens on every interface, as TensorFlow will: here, the host's own name may mean 127.0.1.1."""
    host, port = _split(address)
    if host in _LOOPBACK:
        return socket.create_server((host, port), backlog=peers)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=peers, dualstack_ipv6=both)


def _wait_for_all(task: LaunchSpec, barrier: str, own: str, peers: Mapping[str, str]) -> None:
    task.run.store.write_once(task.folder / f"{barrier}/{own}.json", encode_json({}))
    for name, address in peers.items():
        with activity(f"waiting for {name} on {_split(address)[0]}"):
            while not (task.folder / f"{barrier}/{name}.json").exists():
                time.sleep(0.2)


def _reach(name: str, address: str, own_address: str) -> str:
    """Returns this host's IP address on the way to that peer."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            with socket.create_connection(_split(address), timeout=5) as connection:
                return connection.getsockname()[0]
        except socket.gaierror as error:
            cause = f"its name does not resolve there ({error.strerror}). Correct DNS, or the name"
        except OSError as error:
            cause = f"its port is blocked or the host is down ({error.strerror or error}). Check the firewall"
        if time.monotonic() > deadline:
            raise RetriableError(f"{_split(own_address)[0]} cannot reach {name} at {address}: {cause}.")
        time.sleep(1)


def _show_nccl_the_way(own_addresses: Collection[str]) -> None:
    """Names the interface that reached the peers. NCCL would take the first, and hang if that is wrong."""
    interfaces = {
        name
        for name, held in psutil.net_if_addrs().items()
        if any(each.address in own_addresses for each in held)
    }
    if len(chosen := interfaces - {"lo"} or interfaces) == 1:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={chosen.pop()}")  # Without "=", it is a prefix.
