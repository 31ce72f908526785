"""Which hosts a manifest may make us ask. One on our own network must be named in the job."""

import ipaddress
import socket
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from typing import Any

import httpx

_WITH_IPV4_AT_THE_END = tuple(map(ipaddress.ip_network, ("::ffff:0:0/96", "::/96", "64:ff9b::/96")))
# Python 3.11.2 takes these for global.
_ALSO_LOCAL = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "64:ff9b:1::/48", "fec0::/10")))


class Forbidden(Exception):
    """The job does not allow a request."""


def is_allowed(host: str, patterns: Sequence[str]) -> bool:
    return bool(host) and (
        _is_named(host, patterns) or any(fnmatch(host.lower(), pattern.lower()) for pattern in patterns)
    )


def is_public(address: str) -> bool:
    """Returns whether an IP address belongs to the internet. One that wraps an IPv4 address goes by that."""
    ip = ipaddress.ip_address(address)
    if any(ip in network for network in _WITH_IPV4_AT_THE_END):
        ip = ipaddress.IPv4Address(ip.packed[-4:])
    elif isinstance(ip, ipaddress.IPv6Address) and ip.sixtofour:
        ip = ip.sixtofour
    is_special = ip.is_multicast or ip.is_reserved or any(ip in network for network in _ALSO_LOCAL)
    return ip.is_global and not is_special


class HostGuard:
    """Judges a host twice: by what its name resolves to, and by the address that a connection reached.

    The first spares a forbidden address any connection, and is all that can be known behind a proxy. The
    second comes before a byte is sent, and stops a name that has resolved differently the second time.
    """

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._addresses: dict[str, list[str]] = {}

    def check(self, request: httpx.Request) -> None:
        """An event hook of httpx, which calls it for each redirect too."""
        host, ascii_host = request.url.host, request.url.raw_host.decode()
        request.extensions.pop("trace", None)  # A redirect inherits it.
        if not is_allowed(host, self._patterns):
            raise Forbidden(f'it leads to "{host}", which is not in source.web.hosts')
        if _is_named(host, self._patterns):
            return
        if host not in self._addresses:
            self._addresses[host] = _resolved(ascii_host)
        _refuse_local(host, self._addresses[host])
        is_direct = False

        def trace(event: str, info: dict[str, Any]) -> None:
            nonlocal is_direct
            if event == "connection.connect_tcp.started":
                is_direct = info["host"] == ascii_host  # The user's own proxy may be anywhere.
            elif event == "connection.connect_tcp.complete" and is_direct:
                _check_peer(host, info["return_value"])

        request.extensions["trace"] = trace


def _check_peer(host: str, stream: Any) -> None:
    try:
        _refuse_local(host, [stream.get_extra_info("server_addr")[0]])
    except Forbidden:
        stream.close()
        raise
    except OSError as error:  # The server has hung up already.
        stream.close()
        raise httpx.ReadError(str(error)) from None


def _refuse_local(host: str, addresses: Iterable[str]) -> None:
    if not all(map(is_public, addresses)):
        raise Forbidden(
            f'it leads to "{host}", which is on this machine or a private network. If that is meant, add '
            f'"{host}" to source.web.hosts'
        )


def _is_named(host: str, patterns: Sequence[str]) -> bool:
    return host.lower().rstrip(".") in {pattern.lower().strip("[]").rstrip(".") for pattern in patterns}


def _resolved(host: str) -> list[str]:
    """Returns nothing for a name that is unknown here, since a proxy may know it."""
    name = host.rstrip(".").partition("%")[0]
    if name.rpartition(".")[2] == "localhost":  # RFC 6761, which not every resolver follows.
        return ["127.0.0.1"]
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []
