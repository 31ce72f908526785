"""The decoding process: reads files from standard input, and answers each on standard output."""

import json
import os
import resource
import signal
import struct
import sys
from typing import NamedTuple

from PIL import Image, PngImagePlugin

from imagepipeline_data.images.decode import UnreadablePicture, prepare
from imagepipeline_data.images.framing import PlainFrame
from imagepipeline_data.images.unreadable import TooManyPixels, UnreadableForNow
from imagepipeline_data.limits import MAX_PIXELS

REQUEST = struct.Struct("<Qd")
"""The length of the file that follows, and the seconds that the parent will wait for it."""
REPLY = struct.Struct("<IIB")
"""The lengths of the two parts that follow: the JPEG, and the fingerprint with the traits as JSON. With no
JPEG, the second part is the reason, and the last number is the failure's place in `FAILURES`."""
FAILURES = (UnreadableForNow, TooManyPixels, UnreadablePicture)
READY = b"\0ready"


class Budget(NamedTuple):
    """What one picture may take."""

    pixels: int = MAX_PIXELS
    memory: int | None = None
    """In bytes, for the whole process. It catches what no header shows, but only Linux enforces it."""


def raise_pillows_limits() -> None:
    """These are global, so only the decoding process sets them, and never a program that calls us."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit would refuse a phone's largest photos.
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Photoshop writes megabytes of XMP.


def _cap_memory(most: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Some libraries abort when they get no memory.
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or most < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (most, hard))


def serve(frame: PlainFrame, budget: Budget) -> None:
    raise_pillows_limits()
    if budget.memory and sys.platform == "linux":
        _cap_memory(budget.memory)
    requests = sys.stdin.buffer
    with os.fdopen(os.dup(1), "wb") as replies:
        # From here on, what C libraries print about bad files must reach neither the replies nor the log.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        replies.write(READY)
        replies.flush()
        while header := requests.read(REQUEST.size):
            length, seconds = REQUEST.unpack(header)
            data = requests.read(length)
            # The parent times each file. This ends a hung decoder whose parent was killed.
            signal.setitimer(signal.ITIMER_REAL, 2 * seconds + 1)
            failure = 0
            try:
                jpeg, fingerprint, traits = prepare(data, frame, budget.pixels)
                rest = fingerprint + json.dumps(traits).encode()
            except UnreadablePicture as error:
                jpeg, rest = b"", str(error).encode(errors="replace")
                failure = [isinstance(error, kind) for kind in FAILURES].index(True)
            signal.setitimer(signal.ITIMER_REAL, 0)
            replies.write(REPLY.pack(len(jpeg), len(rest), failure) + jpeg + rest)
            replies.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    (height, width, channels), resize, bounds, budget = json.loads(sys.argv[1])
    serve(PlainFrame((height, width, channels), resize, bounds), Budget(*budget))
