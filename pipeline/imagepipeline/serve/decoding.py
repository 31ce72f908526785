"""Shares the decoding processes among requests, so that a slow or large picture delays only its own kind.

Every picture is first tried in the quick lane, which has a decoder for each core but gives little time and
memory. One that fails there is tried again in the slow lane, which has few decoders and the full limits.
"""

import asyncio
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeAlias

from imagepipeline.serve.admission import Ticket
from imagepipeline.serve.limits import Limits
from imagepipeline_data.images.child import Budget
from imagepipeline_data.images.decode import Prepared
from imagepipeline_data.images.isolation import Child, Lost
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.images.unreadable import TooManyPixels, UnreadablePicture

Result: TypeAlias = Prepared | UnreadablePicture

_TURN_SECONDS = 2
_GLANCE_SECONDS = 0.05
_QUICK_MEGAPIXELS = 16
_BYTES_A_PIXEL = 16
_CORES_FOR_A_SLOW_DECODER = 4


class _TooSlow(UnreadablePicture):
    """The decoder was killed before it had finished."""


class Decoding:
    def __init__(self, limits: Limits, cores: int) -> None:
        self._seconds = limits.picture_seconds
        self._quick = _Lane(cores, min(limits.megapixels, _QUICK_MEGAPIXELS))
        self._slow = _Lane(math.ceil(cores / _CORES_FOR_A_SLOW_DECODER), limits.megapixels)

    async def prepare(
        self, ticket: Ticket, files: Sequence[bytes | UnreadablePicture], recipe: Recipe
    ) -> list[Result]:
        """Returns a result for each file, in order. Cancelling it kills the decoder that is at work."""
        results: dict[int, Result] = {
            at: each for at, each in enumerate(files) if isinstance(each, UnreadablePicture)
        }
        brief = min(_TURN_SECONDS, self._seconds)
        for lane, seconds in (self._quick, brief), (self._slow, self._seconds):
            left = deque(
                (at, each)
                for at, each in enumerate(files)
                if isinstance(each, bytes) and not isinstance(results.get(at), Prepared)
            )
            while left:
                async with lane.turn(ticket) as decoder:
                    turn_ends = time.monotonic() + _TURN_SECONDS
                    while left and time.monotonic() < turn_ends:
                        at, file = left.popleft()
                        results[at] = await decoder.prepare(file, recipe, seconds)
                        if isinstance(results[at], _TooSlow):  # The request's others are likely as slow.
                            seconds = brief
                            if lane is self._quick:
                                left.clear()
        return [results[at] for at in range(len(files))]


class _Decoder:
    """One process, started when it is needed, and the thread that waits for it."""

    def __init__(self, megapixels: int) -> None:
        memory = _BYTES_A_PIXEL * max(megapixels, _QUICK_MEGAPIXELS) << 20
        self._budget = Budget(megapixels * 1_000_000, memory)
        self._thread = ThreadPoolExecutor(1, "decoding")
        self._child: Child | None = None
        self._started_for: Recipe | None = None

    async def prepare(self, file: bytes, recipe: Recipe, seconds: float) -> Result:
        unwanted = threading.Event()
        try:
            return await asyncio.wrap_future(
                self._thread.submit(self._prepare, file, recipe, seconds, unwanted)
            )
        finally:
            unwanted.set()

    def _prepare(self, file: bytes, recipe: Recipe, seconds: float, unwanted: threading.Event) -> Result:
        child = self._running(recipe)
        child.send(file, seconds)
        deadline = time.monotonic() + seconds
        while not child.has_news(_GLANCE_SECONDS):
            if unwanted.is_set() or time.monotonic() > deadline:
                self._stop()
                return _TooSlow(
                    f"decoding it takes over {seconds:.3g} s: send a simpler picture, or raise the server's "
                    "--max-seconds"
                )
        try:
            result = child.receive(seconds)
        except Lost as lost:
            self._stop()
            return UnreadablePicture(str(lost))
        if isinstance(result, TooManyPixels):
            return UnreadablePicture(f"{result}: send it smaller, or raise the server's --max-megapixels")
        return result

    def _running(self, recipe: Recipe) -> Child:
        # The only news from a child without work is that it has died.
        if self._child is None or recipe != self._started_for or self._child.has_news(0):
            self._stop()
            self._child, self._started_for = Child(recipe, self._budget), recipe
            self._child.await_start()
        return self._child

    def _stop(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None


class _Lane:
    """Decoders of one size. The next turn goes to a request that has had the least time.

    Among those it goes to the oldest and the newest by turns. So none waits for ever, and a good request
    does not wait for a whole burst of slow ones to show what they are.
    """

    def __init__(self, decoders: int, megapixels: int) -> None:
        self._free = [_Decoder(megapixels) for _ in range(decoders)]
        self._waiting: dict[Ticket, asyncio.Future[_Decoder]] = {}
        self._choices = itertools.cycle((min, max))

    @asynccontextmanager
    async def turn(self, ticket: Ticket) -> AsyncIterator[_Decoder]:
        given = self._waiting[ticket] = asyncio.get_running_loop().create_future()
        ticket.is_put_back = _turns_had(ticket) > 0
        self._hand_out()
        try:
            decoder, started = await given, time.monotonic()
            yield decoder
            ticket.decoding_seconds += time.monotonic() - started
        finally:
            del self._waiting[ticket]
            if given.done() and not given.cancelled():
                self._free.append(given.result())
                self._hand_out()

    def _hand_out(self) -> None:
        while self._free and (waiting := [each for each, given in self._waiting.items() if not given.done()]):
            fewest = min(map(_turns_had, waiting))
            first_in_line = (each for each in waiting if _turns_had(each) == fewest)
            ticket = next(self._choices)(first_in_line, key=lambda each: each.arrived)
            ticket.is_put_back = False
            self._waiting[ticket].set_result(self._free.pop())


def _turns_had(ticket: Ticket) -> int:
    return int(ticket.decoding_seconds // _TURN_SECONDS)
