"""Closes connections that do nothing, which uvicorn 0.58 does only between two requests."""

import asyncio
import resource
import time
from typing import cast

from uvicorn.protocols.http.h11_impl import H11Protocol

IDLE_SECONDS = 10
KEEP_ALIVE_SECONDS = 65
"""Between two requests. A proxy keeps one for 60, and answers 502 if we close it just as it sends."""
_MOST = 500


class Connection(H11Protocol):
    """It has `IDLE_SECONDS` to send a request's headers, or to read more of an answer.

    Between the two, the request's own deadlines apply. When there are too many connections, the one that
    has kept the server waiting longest is closed.
    """

    _is_aborted = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._heard = time.monotonic()
        self._start_timer()
        if len(self.connections) > (most := _most_connections()):
            others = cast(set[Connection], self.connections)
            if len(live := [each for each in others if not each._is_aborted]) > most:
                waiting = (each for each in live if each._waits_for_client)
                min(waiting, key=lambda each: each._heard)._abort()

    def data_received(self, data: bytes) -> None:
        self._heard = time.monotonic()
        if self._is_kept_alive:
            self._timer.cancel()
            self._start_timer()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._timer.cancel()
        if not self._is_aborted:
            self._start_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    @property
    def _has_request(self) -> bool:
        return bool(self.cycle) and not self.cycle.response_complete and not self.flow.write_paused

    @property
    def _is_kept_alive(self) -> bool:
        """Whether it has its whole answer and has sent nothing since, so that uvicorn's own timer applies."""
        return bool(self.timeout_keep_alive_task) and not self.transport.get_write_buffer_size()

    @property
    def _waits_for_client(self) -> bool:
        return not self._has_request or self.cycle.more_body

    def _start_timer(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(IDLE_SECONDS, self._abort_if_idle, unsent)

    def _abort_if_idle(self, unsent_before: int) -> None:
        is_reading = 0 < self.transport.get_write_buffer_size() < unsent_before
        if self._has_request or self._is_kept_alive or is_reading:
            self._start_timer()
        else:
            self._abort()

    def _abort(self) -> None:
        self._is_aborted = True
        self.transport.abort()  # `close` would wait until the client has read what is unsent.


def _most_connections() -> int:
    """Half of the files that the process may open stay free, for the store and the decoders."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST if files == resource.RLIM_INFINITY else min(_MOST, files // 2)
