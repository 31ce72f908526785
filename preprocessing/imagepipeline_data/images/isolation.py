"""Decodes in a child process, so that a file on which the decoder crashes or hangs costs only itself."""

from __future__ import annotations

import fcntl
import json
import os
import queue
import select
import signal
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, cast

from imagepipeline_data.errors import RetriableError
from imagepipeline_data.images import child
from imagepipeline_data.images.decode import Prepared, UnreadablePicture
from imagepipeline_data.images.fingerprint import LENGTH
from imagepipeline_data.images.framing import Band, Frame
from imagepipeline_data.images.traits import Traits
from imagepipeline_data.images.unreadable import UnreadableForNow

HANG_SECONDS = 60.0
_START_SECONDS = 300.0
_FILES_AHEAD = 32
_BYTES_AHEAD = 16 << 20
_PIPE_BYTES = 1 << 20
_children: weakref.WeakSet[Child] = weakref.WeakSet()


def prepare_all(
    items: Iterable[bytes | UnreadablePicture], recipe: Frame, *, hang_seconds: float = HANG_SECONDS
) -> Iterator[Prepared | UnreadablePicture]:
    """One result for each item, in order. Items are read a little ahead, so that the child never waits."""
    decoder = _Decoder(recipe, hang_seconds)
    try:
        yield from decoder.results(items)
    finally:
        decoder.stop()


class Decoders:
    """`prepare_all` for many short calls, from any thread. Children stay for the next call."""

    def __init__(self, recipe: Frame) -> None:
        self._recipe = recipe
        self._idle: list[_Decoder] = []
        weakref.finalize(self, _stop_all, self._idle)

    def prepare_all(
        self, items: Iterable[bytes | UnreadablePicture]
    ) -> Iterator[Prepared | UnreadablePicture]:
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = _Decoder(self._recipe, HANG_SECONDS)
        try:
            yield from decoder.results(items)
        except BaseException:  # It still owes answers, which the next call must not get.
            decoder.stop()
            raise
        self._idle.append(decoder)


def _stop_all(decoders: list[_Decoder]) -> None:
    for decoder in decoders:
        decoder.stop()


class Lost(Exception):
    """The child gave no answer. The message says how."""


class _Decoder:
    """The files that await an answer, and the child, if any, that has been sent them."""

    def __init__(self, recipe: Frame, hang_seconds: float) -> None:
        self.waiting: deque[bytes | UnreadablePicture] = deque()
        self._bytes = 0
        self._recipe, self._hang_seconds = recipe, hang_seconds
        self._child: Child | None = None

    def results(self, items: Iterable[bytes | UnreadablePicture]) -> Iterator[Prepared | UnreadablePicture]:
        for item in items:
            self.submit(item)
            while self.is_full:
                yield self.next_result()
        while self.waiting:
            yield self.next_result()

    @property
    def is_full(self) -> bool:
        return len(self.waiting) >= _FILES_AHEAD or self._bytes >= _BYTES_AHEAD

    def submit(self, item: bytes | UnreadablePicture) -> None:
        if isinstance(item, bytes):
            self._running().send(item, self._hang_seconds)
            self._bytes += len(item)
        self.waiting.append(item)

    def next_result(self) -> Prepared | UnreadablePicture:
        item = self.waiting[0]
        if isinstance(item, bytes):
            result = self._answer()
            self._bytes -= len(item)
        else:
            result = item
        self.waiting.popleft()
        return result

    def _answer(self) -> Prepared | UnreadablePicture:
        # A child can be lost through no fault of the file, so the file gets a second one.
        for _ in range(2):
            try:
                return self._running().receive(self._hang_seconds)
            except Lost as lost:
                self.stop()
                reason = str(lost)
        return UnreadableForNow(reason)

    def _running(self) -> Child:
        if self._child is None or self._child not in _children:
            self._child = Child(self._recipe, child.Budget())
            self._child.await_start()
            for item in self.waiting:
                if isinstance(item, bytes):
                    self._child.send(item, self._hang_seconds)
        return self._child

    def stop(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None


class Child:
    """One decoding process. It answers the files that it is sent, in order."""

    def __init__(self, recipe: Frame, budget: child.Budget) -> None:
        arguments = json.dumps([recipe.shape, recipe.resize, recipe.range, budget])
        # Under pex, and on some Beam runners, the interpreter alone would not find this package.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", child.__name__, arguments],
            bufsize=0,  # A fork would copy a buffer, and its lock.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        with suppress(AttributeError, OSError):  # Only Linux can, and only up to a quota.
            fcntl.fcntl(self._requests, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._poll = select.poll()
        self._poll.register(self._replies, select.POLLIN)
        self._received = bytearray()
        self._outbox: queue.SimpleQueue[tuple[bytes, float] | None] = queue.SimpleQueue()
        self._feeder = threading.Thread(target=self._feed, daemon=True)
        self._feeder.start()
        _children.add(self)

    def await_start(self) -> None:
        try:
            printed = b""  # A site's start-up hooks may print before the child has its say.
            while not printed.endswith(child.READY):
                printed += self._read(1, _START_SECONDS)
        except Lost as lost:
            raise RetriableError(f"The decoding process did not start: {lost}.") from None

    def send(self, data: bytes, seconds: float) -> None:
        """The child ends itself if the file takes much longer than `seconds`."""
        self._outbox.put((data, seconds))

    def has_news(self, within_seconds: float) -> bool:
        """Whether an answer has begun, or the child has died."""
        return bool(self._received or self._poll.poll(within_seconds * 1000))

    def receive(self, seconds: float) -> Prepared | UnreadablePicture:
        *lengths, failure = child.REPLY.unpack(self._read(child.REPLY.size, seconds))
        jpeg, rest = (self._read(length, seconds) for length in lengths)
        if not jpeg:
            return child.FAILURES[failure](rest.decode())
        traits = Traits(*json.loads(rest[LENGTH:]))
        return Prepared(jpeg, rest[:LENGTH], traits._replace(band=traits.band and Band(*traits.band)))

    def disown(self) -> None:
        """Closes the copies of the pipes that a fork made. The child goes on working for its own parent."""
        self._requests.close()
        self._replies.close()
        self._process.poll()  # It learns that there is nothing to wait for.

    def stop(self) -> None:
        if self not in _children:
            return
        self._process.kill()
        self._outbox.put(None)
        self._feeder.join()
        self._replies.close()
        self._process.wait()

    def _feed(self) -> None:
        with suppress(BrokenPipeError), self._requests:
            while (sent := self._outbox.get()) is not None:
                self._write(child.REQUEST.pack(len(sent[0]), sent[1]))
                self._write(sent[0])
                del sent  # The next file may be long in coming.

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._requests.write(rest) :]

    def _read(self, length: int, seconds: float) -> bytes:
        while len(self._received) < length:
            if not self._poll.poll(seconds * 1000):
                raise Lost(f"the decoder hung for {seconds:g} seconds")
            if not (piece := os.read(self._replies.fileno(), 1 << 16)):
                status = self._process.wait()
                cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
                raise Lost(f"the decoder crashed ({cause})")
            self._received += piece
        wanted = bytes(self._received[:length])
        del self._received[:length]
        return wanted


def _disown_children() -> None:
    while _children:
        _children.pop().disown()


os.register_at_fork(after_in_child=_disown_children)
