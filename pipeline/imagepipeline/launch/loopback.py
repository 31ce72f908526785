"""Keeps other machines away from TensorFlow's server, which runs any graph that it is sent.

TensorFlow 2.22 listens on every interface, whatever address it is given, and has no setting for that. Linux
lets us confine its socket without privileges, in two steps:

1. Before it starts, a guard listens on the same port, with SO_REUSEPORT. A BPF program hands the connections
   that arrive over loopback to TensorFlow's socket, and all others to the guard, which accepts none.
2. Once it has started, its socket is bound to the loopback device, and the guard closes.

The second step alone would leave the port open for as long as TensorFlow waits for its peers.
"""

import ctypes
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from imagepipeline_data.errors import UserError

_DEVICE = "lo"
# From Linux's socket.h and filter.h.
_SO_ATTACH_REUSEPORT_CBPF = 51
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ARRIVAL_INTERFACE = 0xFFFFF008  # SKF_AD_OFF + SKF_AD_IFINDEX


@contextmanager
def confined_to_loopback(port: int) -> Iterator[None]:
    """The block starts TensorFlow's server on `port`. Only this machine can reach it, then and afterwards."""
    guard = _guard(port)
    os.environ["TF_GRPC_REUSE_PORT"] = "true"
    os.environ["NCCL_SOCKET_IFNAME"] = f"={_DEVICE}"  # NCCL has sockets of its own, and prefers any other.
    descriptor = guard.detach()  # If the block fails, the guard has to last as long as the process.
    yield
    if _bind_to_device(port, but=descriptor):
        os.close(descriptor)


def _guard(port: int) -> socket.socket:
    if sys.platform != "linux":
        raise _refusal(f"this system is {sys.platform}")
    # Sockets share a port only within one family, so this chooses as gRPC does.
    guard = socket.socket(socket.AF_INET6 if _has_ipv6_loopback() else socket.AF_INET)
    if guard.family == socket.AF_INET6:
        guard.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
    guard.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    guard.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
    guard.bind(("", port))
    guard.listen(1)
    # With its queue full it ignores connections, so a peer that comes before TensorFlow listens tries again.
    # A filter that drops packets would do the same, but recent kernels allow that only to root.
    for _ in range(2):
        with suppress(TimeoutError):
            socket.create_connection(("127.0.0.1", port), timeout=1).close()
    try:
        _steer_by_interface(guard)
    except OSError as error:
        guard.close()
        raise _refusal(f"this kernel refuses SO_ATTACH_REUSEPORT_CBPF ({error.strerror})") from None
    return guard


def _steer_by_interface(guard: socket.socket) -> None:
    """Attaches a classic BPF program, whose result is a socket's place in the order of listening."""
    program = [  # The operation, how many instructions to skip if true and if false, and the operand.
        (_LOAD, 0, 0, _ARRIVAL_INTERFACE),
        (_JUMP_IF_EQUAL, 0, 1, socket.if_nametoindex(_DEVICE)),
        (_RETURN, 0, 0, 1),
        (_RETURN, 0, 0, 0),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    sock_fprog = struct.pack("HP", len(program), ctypes.addressof(code))
    guard.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, sock_fprog)


def _has_ipv6_loopback() -> bool:
    try:
        with socket.socket(socket.AF_INET6) as probe:
            probe.bind(("::1", 0))
    except OSError:
        return False
    return True


def _bind_to_device(port: int, but: int) -> bool:
    """Returns whether this process has other listeners on the port than `but`, and all are now confined."""
    listeners = [
        each.fd
        for each in psutil.Process().net_connections("tcp")
        if each.status == psutil.CONN_LISTEN and each.laddr.port == port and each.fd != but
    ]
    try:
        for descriptor in listeners:
            with socket.socket(fileno=os.dup(descriptor)) as same:
                same.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _DEVICE.encode())
    except PermissionError:  # Before Linux 5.7 only root may. The guard then stays.
        return False
    return bool(listeners)


def _refusal(cause: str) -> UserError:
    return UserError(
        "Training on pictures in several processes would open TensorFlow's ports, which take no credentials, "
        f"to other machines. Closing them needs Linux, and {cause}. "
        "Train in one process: leave out cluster.worker, cluster.ps and cluster.strategy."
    )
