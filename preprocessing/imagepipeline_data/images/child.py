"""The decoding process: reads files from standard input, and answers each on standard output."""

import json
import os
import signal
import struct
import sys
from typing import NamedTuple

from imagepipeline_data.images.decode import UnreadablePicture, prepare
from imagepipeline_data.images.unreadable import UnreadableForNow

REQUEST = struct.Struct("<Q")
"""The length of the file that follows."""
REPLY = struct.Struct("<II?")
"""The lengths of the JPEG and the fingerprint that follow. With no JPEG, the second part is the reason,
and the flag says that it may pass."""
READY = b"\0ready"


class _Frame(NamedTuple):
    shape: tuple[int, int, int]
    resize: str


def serve(frame: _Frame, hang_seconds: float) -> None:
    requests = sys.stdin.buffer
    with os.fdopen(os.dup(1), "wb") as replies:
        # From here on, what C libraries print about bad files must reach neither the replies nor the log.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        replies.write(READY)
        replies.flush()
        while header := requests.read(REQUEST.size):
            data = requests.read(*REQUEST.unpack(header))
            # The parent times each file. This ends a hung decoder whose parent was killed.
            signal.setitimer(signal.ITIMER_REAL, 2 * hang_seconds)
            may_pass = False
            try:
                jpeg, rest = prepare(data, frame)
            except UnreadablePicture as error:
                jpeg, rest = b"", str(error).encode(errors="replace")
                may_pass = isinstance(error, UnreadableForNow)
            signal.setitimer(signal.ITIMER_REAL, 0)
            replies.write(REPLY.pack(len(jpeg), len(rest), may_pass) + jpeg + rest)
            replies.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    (height, width, channels), resize, seconds = json.loads(sys.argv[1])
    serve(_Frame((height, width, channels), resize), seconds)
