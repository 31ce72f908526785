"""Runs the server until it is told to stop, and then gives the requests that it has a moment to finish."""

import asyncio
import ipaddress
import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from imagepipeline.serve.admission import Admission
from imagepipeline.serve.connections import KEEP_ALIVE_SECONDS, Connection
from imagepipeline.serve.following import Follower
from imagepipeline.serve.limits import Limits
from imagepipeline.serve.routes import make_app
from imagepipeline_data.errors import UserError

_GRACE_SECONDS = 5
_BACKLOG = 2048
_ACCEPTED_AT_ONCE = 16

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
    admission = Admission(limits)
    config = uvicorn.Config(
        make_app(follower, limits, admission, token),
        http=Connection,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_level="warning",
        backlog=_ACCEPTED_AT_ONCE,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS + 2,
    )
    announce(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    with suppress(KeyboardInterrupt):  # uvicorn raises the signal again when it has finished.
        _Server(config, admission).run([listener])
    stopping.set()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, admission: Admission) -> None:
        super().__init__(config)
        self._admission = admission

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """asyncio accepts a whole backlog before any connection can be closed, so it is told a small one."""
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(_BACKLOG)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._admission.end_all)
        await super().shutdown(sockets)


def _listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Change --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
