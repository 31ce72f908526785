"""Decides which requests the server holds, and ends those that are late or in the way of others."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from starlette.exceptions import HTTPException

from imagepipeline.serve.limits import Limits

_YOUNG_SECONDS = 1
"""An upload's speed is not judged before this."""


class Ticket:
    """One request's hold on the server. Ending it cancels whatever the request is waiting for."""

    def __init__(self, timeout: asyncio.Timeout) -> None:
        self.arrived = time.monotonic()
        self.bytes = 0
        self.is_uploading = True
        self.decoding_seconds = 0.0
        self.is_put_back = False
        """It has had a whole turn at a decoder, and waits for another."""
        self.has_ended = False
        self.refusal = _busy()
        self._timeout = timeout

    def allow(self, seconds: float, otherwise: HTTPException) -> None:
        if not (self.has_ended or self._timeout.expired()):
            self.refusal = otherwise
            self._timeout.reschedule(asyncio.get_running_loop().time() + seconds)

    def end(self, refusal: HTTPException) -> None:
        self.allow(0, refusal)
        self.has_ended = True


class Admission:
    """When places or memory run out, a slow request gives way to a new one. If none is slow, that is refused.

    An upload takes memory for what has arrived, and a place only once it is whole.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._tickets: set[Ticket] = set()

    def __len__(self) -> int:
        return len(self._tickets)

    @asynccontextmanager
    async def ticket(self) -> AsyncIterator[Ticket]:
        """Raises the ticket's refusal out of the block, when it is ended or its time is up."""
        if self._is_full() and not self._last_put_back():  # This spares the client its upload.
            raise _busy()
        seconds = self._limits.upload_seconds
        late = f"The request did not arrive whole within {seconds:g} s."
        ticket = Ticket(timeout := asyncio.timeout(None))
        self._tickets.add(ticket)
        try:
            async with timeout:
                ticket.allow(seconds, HTTPException(HTTPStatus.REQUEST_TIMEOUT, late))
                yield ticket
        except TimeoutError:
            if not timeout.expired():
                raise
            raise ticket.refusal from None
        finally:
            ticket.has_ended = True
            self._tickets.remove(ticket)

    def hold(self, ticket: Ticket, size: int) -> None:
        """Makes room for this much of the request's body."""
        ticket.bytes = size
        while sum(each.bytes for each in self._live()) > self._limits.held_bytes:
            _end_or_refuse(self._slowest_upload() or self._last_put_back())

    def seat(self, ticket: Ticket) -> None:
        """Gives a place and a deadline to a request that has arrived whole."""
        if self._is_full():
            _end_or_refuse(self._last_put_back())
        ticket.is_uploading = False
        late = (
            f"The request was not answered within {self._limits.seconds:g} s. Send fewer pictures at once, "
            "or raise the server's --max-seconds."
        )
        ticket.allow(self._limits.seconds, HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, late))

    def end_all(self) -> None:
        for ticket in self._tickets:
            ticket.end(HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, "The server is stopping. Try again."))

    def _live(self) -> list[Ticket]:
        return [each for each in self._tickets if not each.has_ended]

    def _is_full(self) -> bool:
        return sum(not each.is_uploading for each in self._live()) >= self._limits.requests

    def _slowest_upload(self) -> Ticket | None:
        now = time.monotonic()
        speeds = {
            each: each.bytes / age
            for each in self._live()
            if each.is_uploading and each.bytes and (age := now - each.arrived) > _YOUNG_SECONDS
        }
        return min(speeds, key=speeds.__getitem__, default=None)

    def _last_put_back(self) -> Ticket | None:
        """The newest gives way, so that the oldest finish even when every request is slow."""
        slow = (each for each in self._live() if each.is_put_back)
        return max(slow, key=lambda each: each.arrived, default=None)


def _end_or_refuse(slow: Ticket | None) -> None:
    if slow is None:
        raise _busy()
    slow.end(_busy("The server is busy, and this slow request gave way to others."))


def _busy(problem: str = "The server is busy.") -> HTTPException:
    problem += " Try again in a moment."
    return HTTPException(HTTPStatus.TOO_MANY_REQUESTS, problem, {"Retry-After": "1"})
