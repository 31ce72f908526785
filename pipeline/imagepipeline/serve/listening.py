"""Runs the server until it is told to stop, and then finishes the requests that it has."""

import ipaddress
import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from imagepipeline.serve.following import Follower
from imagepipeline.serve.limits import Limits
from imagepipeline.serve.routes import make_app
from imagepipeline_data.errors import UserError

log = logging.getLogger(__name__)


def listen(
    follower: Follower,
    address: tuple[str, int],
    limits: Limits,
    token: str | None,
    poll_seconds: float,
    announce: Callable[[str], None],
) -> None:
    """`announce` gets the URL, once requests to it will be answered."""
    listener, stopping = _listener(*address), threading.Event()
    host, port = listener.getsockname()[:2]
    if not token and not ipaddress.ip_address(host).is_loopback:
        log.warning("Whoever can reach this port can use the model. --token-file requires a token.")
    threading.Thread(target=follower.follow, args=(poll_seconds, stopping), daemon=True).start()
    config = uvicorn.Config(make_app(follower, limits, token), lifespan="off", log_level="warning")
    announce(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    with suppress(KeyboardInterrupt):  # uvicorn raises the signal again when it has finished.
        uvicorn.Server(config).run([listener])
    stopping.set()


def _listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Change --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
