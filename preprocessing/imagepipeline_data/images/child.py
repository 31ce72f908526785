"""The decoding process: reads files from standard input, and answers each on standard output."""

import json
import os
import signal
import struct
import sys
from typing import NamedTuple

from PIL import Image, PngImagePlugin

from imagepipeline_data.images.decode import UnreadablePicture, prepare
from imagepipeline_data.images.framing import Bounds
from imagepipeline_data.images.unreadable import UnreadableForNow
from imagepipeline_data.limits import MAX_PIXELS

REQUEST = struct.Struct("<Q")
"""The length of the file that follows."""
REPLY = struct.Struct("<II?")
"""The lengths of the JPEG and the fingerprint that follow. With no JPEG, the second part is the reason,
and the flag says whether the failure is transient."""
READY = b"\0ready"


class _Frame(NamedTuple):
    shape: tuple[int, int, int]
    resize: str
    range: Bounds | None


def raise_pillows_limits() -> None:
    """These are global, so only the decoding process sets them, and never a program that calls us."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit would refuse a phone's largest photos.
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Photoshop writes megabytes of XMP.


def serve(frame: _Frame, hang_seconds: float) -> None:
    raise_pillows_limits()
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
            is_transient = False
            try:
                jpeg, rest = prepare(data, frame)
            except UnreadablePicture as error:
                jpeg, rest = b"", str(error).encode(errors="replace")
                is_transient = isinstance(error, UnreadableForNow)
            signal.setitimer(signal.ITIMER_REAL, 0)
            replies.write(REPLY.pack(len(jpeg), len(rest), is_transient) + jpeg + rest)
            replies.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    (height, width, channels), resize, bounds, seconds = json.loads(sys.argv[1])
    serve(_Frame((height, width, channels), resize, bounds), seconds)
